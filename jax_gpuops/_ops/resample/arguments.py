"""Checks the arguments of map_coordinates."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    FLOAT8_DTYPES,
    NUMBER_DTYPES,
    Array,
    as_array,
    check_dtype,
    check_scalar,
    check_unmasked,
    limits,
    native_dtype,
    wide_float,
)
from jax_gpuops._core.units import in_unit

_LONGEST_SIDE = _native.constants["longest_image_side"]
_DTYPES = NUMBER_DTYPES - FLOAT8_DTYPES
_INTEGER_PIXELS = np.uint8, np.uint16, np.int16
_ALTERNATIVE = "jax.scipy.ndimage.map_coordinates"


def as_image(value: Any) -> Array:
    image = as_array("input", value, _DTYPES)
    if image.ndim != 2:
        raise ValueError(
            f"input must have two dimensions, not {image.ndim}. Use jax.vmap for a stack of "
            f"images, or {_ALTERNATIVE} for another rank."
        )
    if not jnp.issubdtype(image.dtype, jnp.floating) and image.dtype not in _INTEGER_PIXELS:
        raise TypeError(
            f"input must hold floats, uint8, uint16 or int16, not {image.dtype}; convert it, or "
            f"use {_ALTERNATIVE}"
        )
    if any(isinstance(n, int) and not 0 < n <= _LONGEST_SIDE for n in image.shape):
        raise ValueError(
            f"input must have 1 to {_LONGEST_SIDE} pixels on each side, not {image.shape}"
        )
    return image


def _as_pixels(value: Any) -> Array:
    def plain(leaf: Any) -> Any:
        check_unmasked("coordinates", leaf)
        return in_unit("coordinates", leaf, "pix", None)

    if isinstance(value, list | tuple):
        return as_array("coordinates", jnp.asarray(jax.tree.map(plain, value)), _DTYPES)
    return as_array("coordinates", plain(value), _DTYPES)


def as_coordinates(value: Any) -> Array | list[Array]:
    if isinstance(value, list | tuple):
        pair = [_as_pixels(each) for each in value]
        if len(pair) == 2:
            try:
                jnp.broadcast_shapes(pair[0].shape, pair[1].shape)
            except ValueError:
                shapes = f"{pair[0].shape} and {pair[1].shape}"
                raise ValueError(f"coordinates must broadcast together, unlike {shapes}") from None
            return pair
    elif (stacked := _as_pixels(value)).shape[:1] == (2,):
        return stacked
    raise ValueError("coordinates must be two arrays, of rows and of columns, or one of length 2")


def _limits(dtype: Any) -> tuple[float, float]:
    return float(limits(dtype).min), float(limits(dtype).max)


def as_fill(cval: Any, dtype: np.dtype[Any], unit: Any, is_used: bool) -> Array:
    """Checks that an image of this dtype can hold `cval`, if it is known."""
    check_unmasked("cval", cval)
    cval = in_unit("cval", cval, unit)
    check_scalar("cval", cval)
    if isinstance(cval, np.ndarray | np.generic | int | float):
        check_dtype("cval", native_dtype(np.asarray(cval)))
    else:
        fill = as_array("cval", cval, _DTYPES)
        if isinstance(fill, jax.core.Tracer) or fill.dtype == dtype:
            return fill
        cval = jax.device_get(fill)
    number = np.asarray(cval if is_used else 0, np.float64)
    low, high = _limits(dtype)
    if jnp.issubdtype(dtype, jnp.integer):
        fits = low <= np.trunc(number) <= high
    else:
        with np.errstate(over="ignore"):
            fits = np.isfinite(number.astype(dtype)) == np.isfinite(number)
    if not fits:
        raise ValueError(
            f"cval is {cval}, but an image of {dtype} holds {low:g} to {high:g}; choose another, "
            "or convert input to a wider float dtype"
        )
    return number.astype(dtype)


def saturated(fill: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Converts to `dtype`, and stops at the ends of its range. Among integers, NaN becomes 0."""
    if fill.dtype == dtype:
        return fill.astype(dtype)
    wide = fill.astype(wide_float(fill.dtype, dtype))
    clipped = jnp.clip(wide, *_limits(dtype))
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.nan_to_num(clipped).astype(dtype)
    return jnp.where(jnp.isfinite(wide), clipped, wide).astype(dtype)


def check_texture(image: Array) -> None:
    if image.dtype != np.float32:
        raise TypeError(f"hardware_filter needs float32 input, not {image.dtype}; leave it off")
    limits = _native.constants["tallest_texture"], _native.constants["widest_texture"]
    if any(isinstance(n, int) and n > most for n, most in zip(image.shape, limits, strict=True)):
        raise ValueError(
            f"hardware_filter takes images of up to {limits[0]} × {limits[1]}, not {image.shape}; "
            "leave it off"
        )
