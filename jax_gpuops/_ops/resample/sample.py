"""Samples images at arbitrary coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_flag, as_integer
from jax_gpuops._core.boundary import as_fill, as_mode, saturated
from jax_gpuops._core.units import unit_of
from jax_gpuops._ops.resample.arguments import as_coordinates, as_image, check_texture
from jax_gpuops._ops.resample.points import sample
from jax_gpuops._ops.resample.prefilter import coefficients, margin


class _Options(NamedTuple):
    order: int
    mode: str
    prefilter: bool
    hardware_filter: bool


def _is_long_integer(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize >= 4


@dispatch.jit(3)
def _map_coordinates(fill: jax.Array, image: jax.Array, coordinates: Any, options: _Options) -> Any:
    if not isinstance(coordinates, list):
        coordinates = [coordinates]
    else:
        rank = max(each.ndim for each in coordinates)
        coordinates = [
            jax.lax.expand_dims(each, range(1 + rank - each.ndim)) for each in coordinates
        ]
    is_wide = any(each.dtype == np.float64 for each in (image, *coordinates))
    # The widest float there is, which is float32 unless x64 is on.
    real = jax.dtypes.canonicalize_dtype(float if is_wide or _is_long_integer(image) else "float32")
    # The kernel reads these as they are, since a float might not hold them.
    coordinates = [each if _is_long_integer(each) else each.astype(real) for each in coordinates]

    pixels = jax.lax.expand_dims(image, range(3 - image.ndim))
    fill = saturated(fill, image.dtype)
    if options.prefilter:
        pixels = coefficients(pixels, fill, image.ndim, options.mode, real)
    rank = coordinates[0].ndim
    return sample(
        coordinates,
        jax.lax.expand_dims(pixels, range(rank)),
        jax.lax.expand_dims(fill.astype(pixels.dtype), range(rank)),
        options.hardware_filter,
        dtype=image.dtype,
        coordinate_axis=-rank,
        order=options.order,
        mode=options.mode,
        margin=margin(options.mode) if options.prefilter else 0,
        derivatives=[0] * image.ndim,
    ).squeeze(0)


def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike | Sequence[ArrayLike],
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    *,
    prefilter: bool = True,
    hardware_filter: bool = False,
) -> jax.Array:
    """`jax.scipy.ndimage.map_coordinates`, with SciPy's cubic spline too. Use `vmap` for a stack.

    Each device needs the whole of any image that it samples. The result is differentiable in the
    image, the coordinates and `cval`.

    Args:
      input: an image of 1 to 3 dimensions.
      coordinates: an array for each of them, which broadcast together, or all of these stacked.
      order: 0 for the nearest pixel, 1 for linear interpolation, or 3 for a cubic B-spline.
      mode: "constant", "nearest", "wrap", "mirror" or "reflect", with JAX's meanings, or SciPy's
        "grid-constant", "grid-wrap" or "grid-mirror".
      cval: what lies beyond the edge in the constant mode. Outside the range of the image's dtype,
        a concrete one raises and a traced one saturates.
      prefilter: whether the cubic spline passes through the pixels. If not, they are taken to be
        its coefficients.
      hardware_filter: whether a GPU's texture units interpolate a 2-D image of float32 at order 1,
        with 8-bit weights.

    Returns:
      An array with the image's dtype, and the shape and sharding of the coordinates.
    """
    image = as_image(input)
    coordinates, mode = as_coordinates(coordinates, image.ndim), as_mode(mode)
    if (order := as_integer("order", order)) not in (0, 1, 3):
        raise ValueError(f"order must be 0, 1 or 3, not {order}; scipy.ndimage has others")
    fill = as_fill(cval, image.dtype, unit_of(input), is_used=mode == "constant")
    if hardware_filter := as_flag("hardware_filter", hardware_filter):
        check_texture(image, order)
    prefilter = as_flag("prefilter", prefilter) and order == 3
    options = _Options(order, mode, prefilter, hardware_filter and order == 1)
    result: jax.Array = _map_coordinates(fill, image, coordinates, options)
    return result
