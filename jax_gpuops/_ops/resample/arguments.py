"""Checks the arguments of map_coordinates."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import Array
from jax_gpuops._core.inputs import as_array

_LONGEST_SIDE = _native.constants["longest_image_side"]


def check_image(image: Array) -> None:
    if not 1 <= image.ndim <= 3:
        raise ValueError(
            f"input must have 1 to 3 dimensions, not {image.ndim}. Use jax.vmap for a stack of "
            "images, or jax.scipy.ndimage.map_coordinates for another rank."
        )
    if any(isinstance(n, int) and not 0 < n <= _LONGEST_SIDE for n in image.shape):
        raise ValueError(
            f"input must have 1 to {_LONGEST_SIDE} pixels on each side, not {image.shape}"
        )


def _as_pixels(value: Any) -> Array:
    return as_array("coordinates", value, units=["pix", None])


def as_coordinates(value: Any, rank: int) -> Array | list[Array]:
    if isinstance(value, list | tuple):
        arrays = [_as_pixels(each) for each in value]
        if len(arrays) == rank:
            try:
                jnp.broadcast_shapes(*(each.shape for each in arrays))
            except ValueError:
                shapes = " and ".join(str(each.shape) for each in arrays)
                raise ValueError(f"coordinates must broadcast together, unlike {shapes}") from None
            return arrays
    elif (stacked := _as_pixels(value)).shape[:1] == (rank,):
        return stacked
    raise ValueError(
        f"coordinates must be a sequence of length {rank}, with an array for each of input's "
        "dimensions, or those arrays stacked"
    )


def check_texture(image: Array, order: int) -> None:
    if image.ndim != 2 or order == 3:
        raise ValueError("hardware_filter needs a 2-D image and order 0 or 1; leave it off")
    if image.dtype != np.float32:
        raise TypeError(f"hardware_filter needs float32 input, not {image.dtype}; leave it off")
    limits = _native.constants["tallest_texture"], _native.constants["widest_texture"]
    if any(isinstance(n, int) and n > most for n, most in zip(image.shape, limits, strict=True)):
        raise ValueError(
            f"hardware_filter takes images of up to {limits[0]} × {limits[1]}, not {image.shape}; "
            "leave it off"
        )
