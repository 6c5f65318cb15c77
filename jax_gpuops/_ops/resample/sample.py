"""Samples images at arbitrary coordinates."""

import functools
import math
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
from jax_gpuops._ops.segment.ops import numbers
from jax_gpuops._primitives import dispatch
from jax_gpuops._sharding.explicit import entries_of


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
    # Whether a sharded image stays where it is.
    in_place: bool


def _is_long_integer(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize >= 4


def _sampled(fill: jax.Array, image: jax.Array, coordinates: Any, options: _Options) -> Any:
    """The coordinates have one rank, and their own axis first."""
    rank, dtype, mode = coordinates[0].ndim, image.dtype, options.mode
    spline_mode, fill = "mirror" if options.is_cropped else mode, saturated(fill, dtype)
    if options.prefilter:
        image = coefficients(image, fill, spline_mode, options.real)
    pixels = jax.lax.expand_dims(image, range(rank))
    rulers = [numbers(n, rank + i, pixels) for i, n in enumerate(image.shape)]
    own_axes = tuple(range(rank, pixels.ndim))
    return sample(
        pixels,
        jax.lax.expand_dims(fill.astype(pixels.dtype), range(pixels.ndim)),
        options.hardware_filter,
        coordinates=[jax.lax.expand_dims(each, own_axes) for each in coordinates],
        **{"fixed_rulers" if options.in_place else "rulers": rulers},
        dtype=dtype,
        coordinate_axis=-pixels.ndim,
        order=options.order,
        mode=mode,
        is_cropped=options.is_cropped,
        margin=margin(spline_mode) * options.prefilter,
        derivatives=[0] * image.ndim,
        sides=image.shape if isinstance(image.size, int) else (),
    ).squeeze((0, *own_axes))


@dispatch.jit(3)
def _map_coordinates(fill: jax.Array, image: jax.Array, coordinates: Any, options: _Options) -> Any:
    if not isinstance(coordinates, list):
        coordinates = [coordinates]
    else:
        rank = max(each.ndim for each in coordinates)
        coordinates = [
            jax.lax.expand_dims(each, range(1 + rank - each.ndim)) for each in coordinates
        ]
    # The kernel reads these as they are, since a float might not hold them.
    coordinates = [a if _is_long_integer(a) else a.astype(options.real) for a in coordinates]
    sharding = jax.typeof(image).sharding
    if not any(sharding.spec):
        return _sampled(fill, image, coordinates, options)
    # XLA lays out what Explicit axes cannot: a margin, and points on an axis of the image.
    columns = zip(*(entries_of(jax.typeof(each))[1:] for each in coordinates), strict=True)
    spec = jax.P(*(next(filter(None, own), None) for own in columns))
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        function = functools.partial(_sampled, options=options)
        axes = sharding.mesh.explicit_axes
        return jax.sharding.auto_axes(function, axes=axes, out_sharding=spec)(
            fill, image, coordinates
        )


def _are_fewer(coordinates: Any, image: Any) -> bool:
    """Whether there are fewer points than pixels."""
    shapes = (
        [a.shape for a in coordinates] if isinstance(coordinates, list) else [coordinates.shape[1:]]
    )
    excess = math.prod(jnp.broadcast_shapes(*shapes)) - image.size
    return isinstance(excess, int) and isinstance(image.size, int) and excess < 0


def _real(image: Any, coordinates: Any) -> np.dtype[Any]:
    arrays = coordinates if isinstance(coordinates, list) else [coordinates]
    # A lone number on the host is no reason to copy JAX's arrays to float64.
    if not has_x64() and any(isinstance(each, jax.Array) for each in arrays):
        arrays = [each for each in arrays if each.ndim or isinstance(each, jax.Array)]
    return real_dtype(image, *(each for each in arrays if each.dtype.kind not in "iu"))


def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike | Sequence[ArrayLike],
    order: int = 3,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    *,
    prefilter: bool = True,
    hardware_filter: bool = False,
) -> jax.Array:
    """`jax.scipy.ndimage.map_coordinates`, with SciPy's cubic spline too. Use `vmap` for a stack.

    A sharded image stays where it is if the points are fewer than its pixels. The result is
    differentiable in the image, the coordinates and `cval`.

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
    filtered, in_place = hardware_filter and order == 1, _are_fewer(coordinates, image)
    options = _Options(order, mode, is_cropped, prefilter, filtered, real, in_place)
    result: jax.Array = _map_coordinates(fill, image, coordinates, options)
    return result
