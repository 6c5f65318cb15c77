"""Jobs for histogram and bincount."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import OURS, Job, jitted, on_gpu, scaled, size_label, with_cupy, with_numpy, with_torch
from order_jobs import data
from top_jobs import HARD


@jax.jit
def _counts_between(x: jax.Array, edges: jax.Array) -> jax.Array:
    ordered = jnp.sort(x.astype(edges.dtype))
    starts = jnp.searchsorted(ordered, edges[:-1])
    return jnp.diff(starts, append=jnp.searchsorted(ordered, edges[-1:], "right"))


def histogram(bins: int, kind: str, spacing: str) -> Job:
    x = data((scaled(28),), kind)
    ends = {"a range": (0, 256) if kind == "uint8" else (-5, 5)}.get(spacing)
    given = (
        np.geomspace(1e-3, 5, bins + 1, dtype=np.float32) if spacing == "log-spaced edges" else bins
    )

    def of(library: Any, x: Any) -> Any:
        return library.histogram(x, library.asarray(given) if np.ndim(given) else given, ends)

    contenders = {
        OURS: jitted(lambda x: jax_gpuops.histogram(x, given, ends), x),
        "NumPy": with_numpy(of, x),
    }
    if kind == "float32":
        contenders |= {"jnp": jitted(functools.partial(of, jnp), x), "CuPy": with_cupy(of, x)}
    if kind == "float32" and not np.ndim(given) and on_gpu():
        contenders["PyTorch"] = with_torch(lambda _, x: x.histc(bins, *(ends or ())), x)
    return Job(
        x.nbytes, contenders, lambda own: jnp.array_equal(own[0], _counts_between(x, own[1]))
    )


def bincount(length: int, kind: str) -> Job:
    scatter = jax.jit(lambda x: (length / 2 + length / 8 * x).clip(0, length - 1).astype(np.int32))
    x = scatter(data((scaled(28),), kind))
    contenders = {
        OURS: jitted(lambda x: jax_gpuops.bincount(x, length=length), x),
        "NumPy": with_numpy(lambda np, x: np.bincount(x, minlength=length), x),
    }
    if kind == "float32":
        contenders |= {
            "jnp": jitted(lambda x: jnp.bincount(x, length=length), x),
            "PyTorch": with_torch(lambda _, x: x.bincount(minlength=length), x),
            "CuPy": with_cupy(lambda cupy, x: cupy.bincount(x, minlength=length), x),
        }
    edges = jnp.arange(length + 1, dtype=np.int32)
    return Job(x.nbytes, contenders, lambda own: jnp.array_equal(own, _counts_between(x, edges)))


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = size_label(scaled(28))
    for bins, kind, spacing in (
        *((bins, "float32", "a range") for bins in (256, 4096, 2**17)),
        (256, "float32", "the data's range"),
        (256, "float32", "log-spaced edges"),
        *((256, kind, "a range") for kind in ("bfloat16", "uint8")),
        *((4096, kind, "a range") for kind in HARD),
    ):
        yield (
            f"histogram, {bins} bins over {spacing}, {kind}, {size}",
            functools.partial(histogram, bins, kind, spacing),
        )
    for length in 256, 2**17:
        for kind in "float32", "constant":
            name = "int32" if kind == "float32" else kind
            yield (
                f"bincount, {length} bins, {name}, {size}",
                functools.partial(bincount, length, kind),
            )
