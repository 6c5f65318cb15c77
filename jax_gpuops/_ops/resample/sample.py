"""Samples images at arbitrary coordinates."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import as_flag, as_integer, saturated
from jax_gpuops._core.boundary import as_fill, as_mode
from jax_gpuops._core.inputs import read, unmasked
from jax_gpuops._core.widths import has_x64, real_dtype
from jax_gpuops._ops.resample.arguments import as_coordinates, check_image, check_texture
from jax_gpuops._ops.resample.points import sample
from jax_gpuops._ops.resample.prefilter import coefficients, margin
from jax_gpuops._primitives import dispatch


class _Options(NamedTuple):
    order: int
    mode: str
    # SciPy's constant mode: beyond the outermost pixels lies `cval`, and within them the spline is
    # that of the mirrored image.
    is_cropped: bool
    prefilter: bool
    hardware_filter: bool
    # The float dtype of the coordinates and of a spline's coefficients.
    real: Any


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
    real = options.real
    # The kernel reads these as they are, since a float might not hold them.
    coordinates = [each if _is_long_integer(each) else each.astype(real) for each in coordinates]

    pixels = jax.lax.expand_dims(image, range(3 - image.ndim))
    fill = saturated(fill, image.dtype)
    spline_mode = "mirror" if options.is_cropped else options.mode
    if options.prefilter:
        pixels = coefficients(pixels, fill, image.ndim, spline_mode, real)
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
        is_cropped=options.is_cropped,
        margin=margin(spline_mode) if options.prefilter else 0,
        derivatives=[0] * image.ndim,
    ).squeeze(0)


def _real(image: Any, coordinates: Any) -> np.dtype[Any]:
    arrays = coordinates if isinstance(coordinates, list) else [coordinates]
    # A lone number on the host is no reason to copy JAX's arrays to float64.
    if not has_x64() and any(isinstance(each, jax.Array) for each in arrays):
        arrays = [each for each in arrays if each.ndim or isinstance(each, jax.Array)]
    return real_dtype(image, *(each for each in arrays if each.dtype.kind not in "iu"))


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
        "grid-constant", "grid-wrap" or "grid-mirror". At order 3, "constant" is SciPy's, which
        gives `cval` beyond the outermost pixels and does not blend it in.
      cval: what lies beyond the edge in the constant mode. Outside the range of the image's dtype,
        a concrete one raises and a traced one saturates.
      prefilter: whether the cubic spline passes through the pixels. If not, they are taken to be
        its coefficients.
      hardware_filter: whether a GPU's texture units interpolate a 2-D image of float32 at order 1,
        with 8-bit weights.

    Returns:
      An array with the image's dtype, and the shape and sharding of the coordinates.

    Example:
      >>> print(jax_gpuops.map_coordinates(np.float32([0, 0, 32, 0]), [[1.5, 2]], order=1))
      [16. 32.]
    """
    data = read("input", input)
    check_image(image := unmasked("input", data))
    coordinates, named, mode = as_coordinates(coordinates, image.ndim), mode, as_mode(mode)
    if (order := as_integer("order", order)) not in (0, 1, 3):
        raise ValueError(f"order must be 0, 1 or 3, not {order}; scipy.ndimage has others")
    if hardware_filter := as_flag("hardware_filter", hardware_filter):
        # Its 8-bit weights would lose what host data has beyond float32.
        image = image.astype(jax.dtypes.canonicalize_dtype(image.dtype), copy=False)
        check_texture(image, order)
    fill = as_fill(cval, image.dtype, data.unit, is_used=mode == "constant")
    prefilter = as_flag("prefilter", prefilter) and order == 3
    is_cropped, real = order == 3 and named == "constant", _real(image, coordinates)
    options = _Options(order, mode, is_cropped, prefilter, hardware_filter and order == 1, real)
    result: jax.Array = _map_coordinates(fill, image, coordinates, options)
    return result
