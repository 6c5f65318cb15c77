"""Image sampling in XLA's own ops, which JAX can differentiate and XLA can partition.

It follows ffi/common/sampler.h, and the tests hold the two together.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp

# Numbered as in ffi/common/sampler.h.
MODES = ("constant", "nearest", "wrap", "mirror", "reflect")


def _round_half_away(values: jax.Array) -> jax.Array:
    return jax.lax.round(values, jax.lax.RoundingMethod.AWAY_FROM_ZERO)


def _taps(coordinate: jax.Array, size: int, order: int, mode: str) -> list[tuple[Any, Any]]:
    """Each tap's index, which is `size` beyond the edge, and its weight."""
    period = {"wrap": size, "mirror": max(2 * size - 2, 1), "reflect": 2 * size}.get(mode)
    near = jnp.fmod(coordinate, period) if period else jnp.clip(coordinate, -2, 2 * size + 2)
    whole = jnp.floor(near) if order else _round_half_away(near)

    def fold(index: jax.Array) -> jax.Array:
        if mode == "nearest":
            return jnp.clip(index, 0, size - 1)
        if not period:
            return jnp.where((index >= 0) & (index < size), index, size)
        index %= period
        return jnp.where(index < size, index, period - index - (mode == "reflect"))

    first = jnp.nan_to_num(whole).astype(jnp.int32)
    if order == 0:
        return [(fold(first), jnp.where(jnp.isnan(near), jnp.nan, jnp.ones_like(near)))]
    return [(fold(first), 1 - (near - whole)), (fold(first + 1), near - whole)]


def sample_by_gather(
    fill: jax.Array, image: jax.Array, y: jax.Array, x: jax.Array, order: int, mode: str
) -> jax.Array:
    y, x = jnp.broadcast_arrays(y, x)
    sharding = jax.typeof(y + x).sharding
    like_coordinates = sharding if sharding.mesh.explicit_axes else None
    height, width = image.shape
    total = jnp.zeros_like(y + x)
    for (row, down), (column, right) in itertools.product(
        _taps(y, height, order, mode), _taps(x, width, order, mode)
    ):
        tap = image.at[row, column].get(mode="clip", out_sharding=like_coordinates)
        tap = jnp.where((row < height) & (column < width), tap, fill).astype(y.dtype)
        weight = down * right
        total += weight * jnp.where((weight == 0) & ~jnp.isfinite(tap), 0, tap)
    if jnp.issubdtype(image.dtype, jnp.integer):
        total = _round_half_away(jnp.nan_to_num(total))
    return total.astype(image.dtype)
