"""The arguments that say what lies beyond an array's edge: `mode` and `cval`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    WITH_BOOL,
    Array,
    as_array,
    as_choice,
    check_dtype,
    check_scalar,
    check_unmasked,
    limits,
    native_dtype,
    wide_float,
)
from jax_gpuops._core.units import in_unit

MODES = tuple(_native.choices["mode"])
_GRID_NAMES = {"grid-constant": "constant", "grid-wrap": "wrap", "grid-mirror": "reflect"}


def as_mode(value: Any) -> str:
    name = as_choice("mode", value, [*MODES, *_GRID_NAMES])
    return _GRID_NAMES.get(name, name)


def as_fill(cval: Any, dtype: np.dtype[Any], unit: Any, is_used: bool) -> Array:
    """Checks that an image of this dtype can hold `cval`, if it is known."""
    check_unmasked("cval", cval)
    cval = in_unit("cval", cval, unit)
    check_scalar("cval", cval)
    if isinstance(cval, np.ndarray | np.generic | int | float):
        check_dtype("cval", native_dtype(np.asarray(cval)), WITH_BOOL)
    else:
        fill = as_array("cval", cval, WITH_BOOL)
        if isinstance(fill, jax.core.Tracer) or fill.dtype == dtype:
            return fill
        cval = jax.device_get(fill)
    # As a Python number, an integer keeps all its bits.
    number = np.asarray(cval if is_used else 0).item()
    if dtype == np.bool_:
        return np.asarray(number, dtype)
    low, high = limits(dtype).min, limits(dtype).max
    if jnp.issubdtype(dtype, jnp.integer):
        if math.isfinite(number) and low <= int(number) <= high:
            return np.asarray(int(number), dtype)
    else:
        with np.errstate(over="ignore", invalid="ignore"):
            fill = np.asarray(number, np.float64).astype(dtype)
        if np.isfinite(fill) == math.isfinite(number) and np.isnan(fill) == math.isnan(number):
            return fill
    raise ValueError(
        f"cval is {cval}, but an image of {dtype} holds {float(low):g} to {float(high):g}; choose "
        "another, or convert input to a wider float dtype"
    )


def saturated(fill: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Converts to `dtype`, and stops at the ends of its range. Among integers, NaN becomes 0."""
    if fill.dtype == dtype or np.bool_ in (fill.dtype, dtype):
        return fill.astype(dtype)
    low, high = limits(dtype).min, limits(dtype).max
    if jnp.issubdtype(fill.dtype, jnp.integer) and jnp.issubdtype(dtype, jnp.integer):
        own = limits(fill.dtype)
        ends = np.array([max(low, own.min), min(high, own.max)], fill.dtype)
        return jnp.clip(fill, *ends).astype(dtype)
    wide = fill.astype(wide_float(fill.dtype, dtype))
    clipped = jnp.clip(wide, float(low), float(high))
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.nan_to_num(clipped).astype(dtype)
    if np.isinf(np.asarray(np.inf).astype(dtype)):
        clipped = jnp.where(jnp.isinf(wide), wide, clipped)
    return clipped.astype(dtype)
