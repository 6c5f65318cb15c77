"""Jobs for the median and rank filters."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jax_gpuops
from harness import (
    OURS,
    Job,
    Jobs,
    Shape,
    jitted,
    ndimage_peers,
    normal,
    optional,
    scaled,
    size_label,
    with_numpy,
)


def filtered(shape: Shape, size: Shape, dtype: str, percentile: float, is_round: bool) -> Job:
    x = normal(shape) if dtype == "float32" else abs(normal(shape, scale=50)).astype(dtype)
    if dtype == "uint16":
        x = jax.random.bits(jax.random.key(0), shape, dtype)

    footprint = ((np.indices(size) - size[0] // 2) ** 2).sum(0) <= (size[0] // 2) ** 2

    def run(library: Any, x: Any) -> Any:
        if not is_round:
            return library.percentile_filter(x, percentile, size)
        on_device = optional("cupy").asarray if "cupy" in library.__name__ else np.asarray
        return library.percentile_filter(x, percentile, footprint=on_device(footprint))

    def is_right(result: jax.Array) -> bool:
        """In the far corner, where SciPy needs only a part of the array."""
        kept = round(2000 ** (1 / x.ndim))
        corner, part = (tuple(slice(-kept - extra * n, None) for n in size) for extra in (0, 1))
        return np.array_equal(result[corner], run(optional("scipy.ndimage"), x[part])[corner])

    contenders = {OURS: jitted(functools.partial(run, jax_gpuops), x), **ndimage_peers(run, x)}
    return Job(2 * x.nbytes, contenders, is_right)


def gradient(shape: Shape, size: int) -> Job:
    x = normal(shape)
    ours = jitted(jax.grad(lambda x: jax_gpuops.median_filter(x, size).sum()), x)
    return Job(2 * x.nbytes, {OURS: ours}, lambda result: jnp.isclose(result.mean(), 1))


def named(
    prefix: str,
    shape: Shape,
    size: Shape,
    dtype: str = "float32",
    percentile: float = 50,
    is_round: bool = False,
) -> Any:
    kind = "median" if percentile == 50 else f"percentile {percentile}"
    window = f"radius {size[0] // 2}" if is_round else f"window {size_label(*size)}"
    name = f"{prefix}{kind} filter, {dtype}, {size_label(*shape)}, {window}"
    return name, functools.partial(filtered, shape, size, dtype, percentile, is_round)


def noise_level(shape: Shape, size: int) -> Job:
    x = normal(shape)

    def is_right(result: jax.Array) -> Any:
        return result[size // 2, size // 2] == jax_gpuops.mad_std(x[:size, :size])

    return Job(2 * x.nbytes, {OURS: jitted(lambda x: jax_gpuops.mad_filter(x, size), x)}, is_right)


def rolled(shape: Shape, window: int) -> Job:
    x = normal(shape)

    def is_right(result: jax.Array) -> Any:
        return (result[..., -1] == jax_gpuops.median(x[..., -window:], -1)).all()

    contenders = {
        OURS: jitted(lambda x: jax_gpuops.rolling_median(x, window), x),
        "Bottleneck": with_numpy(lambda _, x: optional("bottleneck").move_median(x, window), x),
    }
    return Job(2 * x.nbytes, contenders, is_right)


def rolling(prefix: str, shape: Shape, window: int) -> Any:
    name = f"{prefix}rolling median, {size_label(*shape)}, window {window}"
    return name, functools.partial(rolled, shape, window)


def jobs() -> Jobs:
    image = (math.isqrt(scaled(24)),) * 2
    for dtype in "float32", "uint16":
        for side in 3, 5, 7, 9, 15:
            yield named("", image, (side, side), dtype)
    yield named("", (scaled(24),), (101,))
    yield named("", image, (11, 11), is_round=True)
    for side in 3, 5:
        yield named("", (scaled(26) // 2**18, 512, 512), (side,) * 3)
    for side in 5, 15:
        name = f"mad_filter, {size_label(*image)}, window {side} × {side}"
        yield name, functools.partial(noise_level, image, side)
    for window in 101, 100_001:
        yield rolling("", (scaled(24),), window)
    name = f"median filter's gradient, {size_label(*image)}, window 5 × 5"
    yield name, functools.partial(gradient, image, 5)


def sweep() -> Jobs:
    """Windows on both sides of each switch between kernels, other ranks, and other layouts."""
    side = math.isqrt(scaled(24))
    image, small, job = (side, side), (side // 8, side // 8), functools.partial(named, "sweep: ")
    for size in (1, 3), (3, 1), (2, 2), (2, 3), (3, 5), (4, 4), (3, 7), (4, 8), (6, 6), (33, 1):
        yield job(image, size)
    for size in (11, 11), (31, 31), (101, 101):
        yield job(small, size)
    for length in 3, 5, 9, 11, 17, 25, 33:
        yield job((side * side,), (length,))
    yield job((side * side // 256,), (10_001,))
    for percentile, length in (0, 3), (100, 9), (0, 101), (20, 3), (10, 5), (90, 9):
        yield job(image, (length, length), percentile=percentile)
    for length in 5, 7, 21, 61:
        yield job(small if length > 9 else image, (length, length), is_round=True)
    volume = side // 64, 256, 256
    for size in (2, 2, 2), (3, 5, 5), (7, 7, 7):
        yield job(volume, size)
    yield job(volume, (5, 5, 5), is_round=True)
    for window in 5, 31, 33, 1001, 10_001:
        yield rolling("sweep: ", (side * side,), window)
    yield rolling("sweep: ", (side * side // 250, 250), 60)
    yield job(image, (3, 3), "uint8")
    yield job((side // 2, side // 2, 3), (3, 3, 1))
    yield job((side // 8, side // 8, 64), (3, 3, 1))
    yield job((16, side // 4, side // 4), (5, 1, 1))
    yield job((side * side // 64, 8, 8), (1, 3, 3))
