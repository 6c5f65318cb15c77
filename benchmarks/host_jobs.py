"""Jobs for copies between the host and a GPU."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from harness import OURS, Contender, Job, normal, on_gpu, optional
from jax_gpuops import host

LENGTH = 2**28


def finished(call: Callable[[], Any]) -> Contender:
    return Contender(lambda: jax.block_until_ready(call()))


def bare_copy(to_device: bool) -> Contender | None:
    """A cudaMemcpy with pinned memory, which is the speed of the link."""
    if (cupy := optional("cupy")) is None:
        return None
    pinned, buffer = host.pinned_empty(LENGTH, np.float32), cupy.empty(LENGTH, np.float32)

    def copy() -> None:
        if to_device:
            buffer.set(pinned)
        else:
            buffer.get(out=pinned)
        # CuPy only enqueues a copy from pinned memory.
        cupy.cuda.Device().synchronize()

    return finished(copy)


def upload(pinned: bool) -> Job:
    array = host.pinned_empty(LENGTH, np.float32) if pinned else np.empty(LENGTH, np.float32)
    array[:] = normal((LENGTH,))
    contenders = {
        OURS: finished(lambda: host.to_device(array)),
        "jnp": finished(lambda: jax.device_put(array)),
        "cudaMemcpy": bare_copy(to_device=True),
    }
    return Job(None, contenders, lambda x: (x == normal((LENGTH,))).all())


def download() -> Job:
    x = normal((LENGTH,))
    contenders = {
        OURS: finished(lambda: host.to_host(x)),
        # JAX keeps an array's host copy, so each call needs a new array.
        "jnp": finished(lambda: np.asarray(x.copy())),
        "cudaMemcpy": bare_copy(to_device=False),
    }
    return Job(None, contenders, lambda array: np.array_equal(array, x))


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    if on_gpu():
        yield "to_device, pinned, 1 GiB", functools.partial(upload, pinned=True)
        yield "to_device, pageable, 1 GiB", functools.partial(upload, pinned=False)
        yield "to_host, 1 GiB", download
