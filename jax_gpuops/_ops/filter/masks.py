"""Leaves elements out of windows. The kernels skip NaN, so integers go in floats that hold them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import FLOAT_DTYPES, unsigned
from jax_gpuops._core.widths import has_x64
from jax_gpuops._ops.filter.statistics import Choice, filtered
from jax_gpuops._ops.filter.windows import Window
from jax_gpuops._ops.order import keys
from jax_gpuops._ops.segment.arguments import nan_unless


def of_floats(x: jax.Array, where: Any, fill: Any, window: Window, choice: Choice) -> jax.Array:
    if where is None or choice.ignore_nan:
        return filtered(x, fill, window, choice, where)
    result = filtered(x, fill, window, choice._replace(ignore_nan=True), where)
    nans = (keys.is_nan(x) & where).astype(np.uint8), keys.is_nan(fill).astype(np.uint8)
    is_valid = filtered(*nans, window, Choice(rank=window.taps - 1)) == 0
    return nan_unless(is_valid, result)


def of_any(x: jax.Array, where: Any, fill: Any, window: Window, choice: Choice) -> jax.Array:
    """An empty window of integers gives `fill`."""
    if where is None or x.dtype in FLOAT_DTYPES:
        return of_floats(x, where, fill, window, choice)

    def as_floats(convert: Callable[[jax.Array], jax.Array]) -> jax.Array:
        skipping = choice._replace(ignore_nan=True)
        return of_floats(convert(x), where, convert(fill), window, skipping)

    with jax.enable_x64(has_x64() or x.dtype.itemsize >= 4):
        if x.dtype.itemsize < 8:
            found = as_floats(lambda own: own.astype(f"f{2 * x.dtype.itemsize}"))
            return jnp.where(jnp.isnan(found), fill, found.astype(x.dtype))
        # A float64 has a key for most integers but not all. So each half of them takes a turn.
        middle, gap, real = np.uint64(2**63), np.uint64(2**60), np.dtype(np.float64)

        def half(move: Callable[[jax.Array], jax.Array]) -> jax.Array:
            def convert(own: jax.Array) -> jax.Array:
                return keys.bits_of_keys(move(keys.to_keys(own, False)), real).view(real)

            return keys.to_keys(as_floats(convert), False)

        lower = half(lambda own: jnp.minimum(own, middle) + gap)
        upper = half(lambda own: jnp.maximum(own, middle) - gap)
        whole = keys.bits_of_keys(lower + upper - middle, x.dtype).view(x.dtype)
        return jnp.where(lower == keys.last_key(unsigned(x.dtype)), fill, whole)
