"""Times a job's contenders in the same way, and makes their data."""

import concurrent.futures
import dataclasses
import functools
import importlib
import os
import pathlib
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

OURS = "jax_gpuops"
BATCHES = 5
BATCH_SECONDS = 0.03
# A call that takes longer is timed only three times.
SLOW_SECONDS = 0.1


@dataclasses.dataclass
class Contender:
    call: Callable[[], Any]
    # Blocks until the given result is complete.
    wait: Callable[[Any], Any] = jax.block_until_ready
    compile_seconds: float | None = None
    temporary_bytes: int | None = None


@dataclasses.dataclass
class Job:
    # What must be read and written at least, or None where that sets no useful floor.
    bytes_moved: int | None
    # Our contender comes first. None stands for a peer that is not installed or cannot do the job.
    contenders: dict[str, Contender | None]
    # Is our result right?
    check: Callable[[Any], Any]
    # For a call that is quicker than its dispatch: whether to read the GPU's own clock.
    on_gpu_clock: bool = False
    # What the table says beside the job's name.
    remark: str = ""


Shape = tuple[int, ...]
Jobs = Iterator[tuple[str, Callable[[], Job]]]


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def scaled(gpu_bits: int) -> int:
    """2^gpu_bits on a GPU, and a sixteenth of that on the CPU."""
    return 2 ** (gpu_bits if on_gpu() else gpu_bits - 4)


def size_label(*shape: int) -> str:
    def label(extent: int) -> str:
        for offset, suffix in ((0, ""), (1, "-1"), (-1, "+1")):
            if extent > 4097 and (extent + offset).bit_count() == 1:
                return f"2^{(extent + offset).bit_length() - 1}{suffix}"
        return str(extent)

    return " × ".join(map(label, shape))


@functools.partial(jax.jit, static_argnums=(0, 1, 2, 3))
def normal(shape: tuple[int, ...], dtype: Any = "float32", seed: int = 0, scale: int = 1) -> Any:
    return (scale * jax.random.normal(jax.random.key(seed), shape)).astype(dtype)


def jitted(function: Callable[..., Any], *arguments: Any, **options: Any) -> Contender:
    start = time.perf_counter()
    compiled = jax.jit(lambda *arrays: function(*arrays)).lower(*arguments).compile(options)
    return Contender(
        lambda: compiled(*arguments),
        compile_seconds=time.perf_counter() - start,
        temporary_bytes=compiled.memory_analysis().temp_size_in_bytes,
    )


@functools.cache
def optional(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def with_torch(function: Callable[..., Any], *arguments: Any) -> Contender | None:
    """Times `function(torch, *tensors)` on the same memory."""
    torch = optional("torch")
    if torch is None or (on_gpu() and not torch.cuda.is_available()):
        return None
    tensors = jax.tree.map(torch.from_dlpack, jax.block_until_ready(arguments))
    return Contender(
        lambda: function(torch, *tensors), lambda _: on_gpu() and torch.cuda.synchronize()
    )


def with_cupy(function: Callable[..., Any], *arguments: Any) -> Contender | None:
    """Times `function(cupy, *arrays)` on the same memory."""
    cupy = optional("cupy") if on_gpu() else None
    if cupy is None or any(array.dtype == jnp.bfloat16 for array in arguments):
        return None
    arrays = jax.tree.map(cupy.from_dlpack, jax.block_until_ready(arguments))
    return Contender(lambda: function(cupy, *arrays), lambda _: cupy.cuda.Device().synchronize())


def with_numpy(function: Callable[..., Any], *arguments: Any) -> Contender | None:
    """Times `function(numpy, *arrays)`, where the CPU is the device."""
    if on_gpu():
        return None
    arrays = jax.device_get(arguments)
    return Contender(lambda: function(np, *arrays), wait=lambda _: None)


def ndimage_peers(function: Callable[..., Any], *arguments: Any) -> dict[str, Contender | None]:
    """The peers of a `function(ndimage, *arrays)`: CuPy on a GPU, and SciPy on the CPU."""

    def with_module(name: str) -> Callable[..., Any]:
        return lambda _, *arrays: function(optional(name), *arrays)

    return {
        "CuPy": with_cupy(with_module("cupyx.scipy.ndimage"), *arguments),
        "SciPy": with_numpy(with_module("scipy.ndimage"), *arguments),
    }


def array_peers(function: Callable[..., Any], *arguments: Any) -> dict[str, Contender | None]:
    """The peers of a `function(library, *arrays)` that reads the same in each library."""
    return {
        "jnp": jitted(functools.partial(function, jnp), *arguments),
        "PyTorch": with_torch(function, *arguments),
        "CuPy": with_cupy(function, *arguments),
    }


def agrees_with(peer: Contender | None) -> Callable[[Any], bool]:
    assert peer is not None
    return lambda result: jax.tree.all(jax.tree.map(jnp.array_equal, result, peer.call()))


def _seconds_per_call(contender: Contender, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = contender.call()
        # Otherwise CPU calls would overlap each other.
        if not on_gpu():
            contender.wait(result)
    contender.wait(result)
    return (time.perf_counter() - start) / calls


def milliseconds(contenders: dict[str, Contender]) -> dict[str, float]:
    """Wall-clock time per call: the median of several batches of back-to-back calls.

    The contenders take turns, so that a drift in the machine's speed affects them alike.
    """
    calls, times = {}, {}
    for name, contender in contenders.items():
        _seconds_per_call(contender, 1)
        seconds = _seconds_per_call(contender, 1)
        calls[name] = max(1, round(BATCH_SECONDS / seconds))
        times[name] = [seconds] if seconds > SLOW_SECONDS else []
    slow = {name for name in times if times[name]}
    for turn in range(BATCHES if on_gpu() else 3 * BATCHES):
        for name in (name for name in contenders if turn < 2 or name not in slow):
            times[name].append(_seconds_per_call(contenders[name], calls[name]))
    return {name: 1e3 * statistics.median(times[name]) for name in contenders}


def gpu_milliseconds(contender: Contender, calls: int = 20) -> float:
    """From the start of a call's first kernel to the end of its last: the median of several."""
    contender.wait(contender.call())
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            for _ in range(calls):
                contender.wait(contender.call())
        (path,) = pathlib.Path(folder).rglob("*.xplane.pb")
        planes = jax.profiler.ProfileData.from_file(str(path)).planes
        lines = [line for plane in planes if "GPU" in plane.name for line in plane.lines]
        streams = (line for line in lines if line.name.startswith("Stream"))
        spans = sorted((event.start_ns, event.end_ns) for line in streams for event in line.events)
    of_call = np.reshape(spans, (calls, -1, 2))
    return 1e-6 * float(np.median(of_call[..., 1].max(1) - of_call[:, 0, 0]))


def copy_bandwidth() -> float:
    """Bytes read and written per second by a large copy within the device."""
    x = normal((scaled(28),))
    with concurrent.futures.ThreadPoolExecutor() as pool:
        # On the CPU, a copy into a new array would mostly time page faults.
        copy = jitted(jnp.copy, x) if on_gpu() else _host_copy(np.asarray(x), pool)
        return 2 * x.nbytes / (1e-3 * milliseconds({"copy": copy})["copy"])


def _host_copy(source: np.ndarray, pool: concurrent.futures.Executor) -> Contender:
    parts = [np.array_split(array, os.cpu_count() or 1) for array in (source.copy(), source)]
    return Contender(lambda: pool.map(np.copyto, *parts), wait=list)
