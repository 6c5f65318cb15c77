"""Image sampling in XLA's own ops, which JAX can differentiate.

It follows ffi/ops/resample/sampler.h, and the tests hold the two together.
"""

import itertools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.indexing import take

# Up to here, a float32 and the whole number after it fit an int32.
_FARTHEST_INDEX = 2.0**31 - 128


def _round_half_away(values: jax.Array) -> jax.Array:
    return jax.lax.round(values, jax.lax.RoundingMethod.AWAY_FROM_ZERO)


def _period(size: jax.Array, mode: str) -> jax.Array | None:
    return {"wrap": size, "mirror": jnp.maximum(2 * size - 2, 1), "reflect": 2 * size}.get(mode)


def folded(index: jax.Array, size: Any, mode: str) -> jax.Array:
    """The pixel that an integer of 32 or 64 bits names, or `size` for one beyond the edge."""
    size = jnp.asarray(size, index.dtype)
    period = _period(size, mode)
    if period is not None:
        index %= period
        index = jnp.where(index < size, index, period - index - int(mode == "reflect"))
    elif mode == "nearest":
        index = jnp.clip(index, 0, size - 1)
    else:
        index = jnp.where((index >= 0) & (index < size), index, size)
    return index.astype(np.int32)


def _taps(coordinate: jax.Array, size: Any, order: int, mode: str) -> tuple[list[Any], jax.Array]:
    """The one or two pixels, and the second's weight. That is NaN if there is no such place."""
    if jnp.issubdtype(coordinate.dtype, jnp.integer):
        return [folded(coordinate, size, mode)], jnp.zeros_like(coordinate, np.float32)
    period = _period(jnp.asarray(size), mode)
    if period is None:
        near = jnp.clip(coordinate, -2, jnp.asarray(2 * size + 2, coordinate.dtype))
    else:
        # Integers fold exactly, whereas a float32 may not hold the period.
        remainder = jnp.fmod(coordinate, period.astype(coordinate.dtype))
        near = jnp.where(abs(coordinate) <= _FARTHEST_INDEX, coordinate, remainder)
    whole = jnp.floor(near) if order else _round_half_away(near)
    first = jnp.nan_to_num(whole).astype(np.int32)
    weight = near - whole if order else jnp.where(jnp.isnan(near), near, 0)
    return [folded(first + step, size, mode) for step in range(order + 1)], weight


def _blend(taps: dict[tuple[int, int], jax.Array], down: jax.Array, right: jax.Array) -> jax.Array:
    """A tap with no weight adds nothing, even if it is not finite. The slope towards it is 0."""
    has_row, has_column = ([weight != 1, weight != 0] for weight in (down, right))
    finite = {at: jnp.where(jnp.isfinite(tap), tap, 0) for at, tap in taps.items()}
    usable = {}
    for (i, j), tap in taps.items():
        is_skipped = ~jnp.isfinite(tap) & ~(has_row[i] & has_column[j])
        down = jnp.where(is_skipped & has_column[j], jax.lax.stop_gradient(down), down)
        right = jnp.where(is_skipped & has_row[i], jax.lax.stop_gradient(right), right)
        # A point in the plane of the other three adds no mixed derivative either.
        beside, below, across = (
            finite.get(at, 0) for at in ((i, 1 - j), (1 - i, j), (1 - i, 1 - j))
        )
        plane = jnp.nan_to_num(beside + below - across)
        usable[i, j] = jnp.where(is_skipped, plane, tap)
    terms = [(1 - down, down)[i] * (1 - right, right)[j] * tap for (i, j), tap in usable.items()]
    return sum(terms[1:], terms[0])


def sample_by_gather(
    fill: jax.Array, image: jax.Array, y: jax.Array, x: jax.Array, order: int, mode: str
) -> jax.Array:
    """Each coordinate is float32, float64, or an integer of 32 or 64 bits."""
    real = wide_float(image.dtype, *(each.dtype for each in (y, x) if each.dtype.kind == "f"))
    height, width = image.shape
    (rows, down), (columns, right) = map(
        _taps, jnp.broadcast_arrays(y, x), image.shape, (order,) * 2, (mode,) * 2
    )
    down, right = down.astype(real), right.astype(real)
    taps = {}
    for (i, row), (j, column) in itertools.product(enumerate(rows), enumerate(columns)):
        tap = take(image, (row, column), like=down + right, mode="clip")
        taps[i, j] = jnp.where((row < height) & (column < width), tap, fill).astype(real)
    total = _blend(taps, down, right)
    if jnp.issubdtype(image.dtype, jnp.integer):
        total = _round_half_away(jnp.nan_to_num(total))
    return total.astype(image.dtype)
