"""The arguments that say what lies beyond an array's edge: `mode` and `cval`."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import WITH_BOOL, Array, as_choice, check_scalar, limits
from jax_gpuops._core.inputs import as_array

MODES = tuple(_native.choices["mode"])
_GRID_NAMES = {"grid-constant": "constant", "grid-wrap": "wrap", "grid-mirror": "reflect"}


def as_mode(value: Any) -> str:
    name = as_choice("mode", value, [*MODES, *_GRID_NAMES])
    return _GRID_NAMES.get(name, name)


def as_fill(cval: Any, dtype: np.dtype[Any], unit: Any, is_used: bool) -> Array:
    """Checks that an image of this dtype can hold `cval`, if it is known."""
    fill = as_array("cval", cval, WITH_BOOL, [unit])
    check_scalar("cval", fill)
    if isinstance(fill, jax.core.Tracer) or (isinstance(fill, jax.Array) and fill.dtype == dtype):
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
