"""Jobs for notnear_center and add_vectors."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax

import jax_gpuops
from harness import (
    OURS,
    Contender,
    Job,
    agrees_with,
    array_peers,
    jitted,
    normal,
    scaled,
    size_label,
)

DTYPES = ("float32", "bfloat16", "int8")


def data_and_radius(shape: tuple[int, ...], dtype: str) -> tuple[jax.Array, int]:
    """Normal data, and three standard deviations."""
    scale = 20 if dtype == "int8" else 1
    return normal(shape, dtype, scale=scale), 3 * scale


def outside(x: Any, center: Any, radius: Any) -> Any:
    return (x < center - radius) | (x > center + radius)


def scalar_mask(shape: tuple[int, ...], dtype: str) -> Job:
    x, radius = data_and_radius(shape, dtype)
    contenders = {OURS: jitted(lambda x: jax_gpuops.notnear_center(x, 0, radius), x)}
    contenders |= array_peers(lambda _, x: outside(x, 0, radius), x)
    return Job(x.nbytes + x.size, contenders, agrees_with(contenders["jnp"]))


def broadcast_mask(shape: tuple[int, ...], center_shape: tuple[int, ...], dtype: str) -> Job:
    x, radius = data_and_radius(shape, dtype)
    # Quarters, or whole numbers, leave the peers' bounds exact too.
    center = (normal(center_shape, "int8", seed=1, scale=4) / (1 if dtype == "int8" else 4)).astype(
        dtype
    )
    contenders = {OURS: jitted(lambda x, c: jax_gpuops.notnear_center(x, c, radius), x, center)}
    contenders |= array_peers(lambda _, x, c: outside(x, c, radius), x, center)
    return Job(x.nbytes + center.nbytes + x.size, contenders, agrees_with(contenders["jnp"]))


def eager_mask() -> Job:
    x = normal((1000,))
    contenders = {
        OURS: Contender(lambda: jax_gpuops.notnear_center(x, 0.0, 3.0)),
        "jnp": Contender(lambda: outside(x, 0.0, 3.0)),
    }
    return Job(None, contenders, agrees_with(contenders["jnp"]))


def add(shape: tuple[int, ...], dtype: str) -> Job:
    a, b = normal(shape, dtype), normal(shape, dtype, seed=1)
    contenders = {OURS: jitted(jax_gpuops.add_vectors, a, b)}
    contenders |= array_peers(lambda _, a, b: a + b, a, b)
    return Job(3 * a.nbytes, contenders, agrees_with(contenders["jnp"]))


def jobs() -> Iterator[tuple[str, Callable[[], Job]]]:
    size = scaled(28)
    side = math.isqrt(size)
    for dtype in DTYPES:
        for n in (size, size - 1):
            yield f"mask, {dtype}, {size_label(n)}", functools.partial(scalar_mask, (n,), dtype)
        for shape in ((side, side), (side + 1, side - 1)):
            for kind, center in (("row", (shape[0], 1)), ("column", shape[1:])):
                name = f"mask per {kind}, {dtype}, {size_label(*shape)}"
                yield name, functools.partial(broadcast_mask, shape, center, dtype)
    for kind, shape, center in (
        ("row", (size // 16, 16), (size // 16, 1)),
        ("column", (size // 3, 3), (3,)),
        ("column", (16, size // 16), (size // 16,)),
        ("element", (size,), (size,)),
    ):
        name = f"mask per {kind}, float32, {size_label(*shape)}"
        yield name, functools.partial(broadcast_mask, shape, center, "float32")
    yield "mask, eager, 1000", eager_mask
    yield f"add, float32, {size_label(size)}", functools.partial(add, (size,), "float32")
