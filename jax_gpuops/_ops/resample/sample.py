"""Samples 2-D images at arbitrary coordinates."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_flag, as_integer
from jax_gpuops._core.exchange import on_whole_slices
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.mapped import per_member, with_first_like
from jax_gpuops._core.op import Op
from jax_gpuops._core.units import unit_of
from jax_gpuops._ops.resample.arguments import (
    as_coordinates,
    as_fill,
    as_image,
    check_texture,
    saturated,
)
from jax_gpuops._ops.resample.by_gather import MODES, folded, sample_by_gather

# A float32 holds every integer up to this.
_LONGEST_FLOAT32_SIDE = 2**24


# After any mapped dimensions, the frame has one for the two coordinates, which `axes` names, and
# then those of the result. The images' own dimensions are a tail.
def _result(frame: Frame, fill: Any, *others: Any, **params: Any) -> list[ShapedArray]:
    return [frame.array(frame.reduced(params["axes"]), fill.dtype)]


def _aligned_copy(frame: Frame, fill: Any, images: Any, *others: Any, **params: Any) -> list[Any]:
    *stack, height, width = images.shape
    line = _native.texture_alignment
    return [ShapedArray((*stack, height * -(-4 * width // line) + 1, line), np.uint8)]


def _on_several_devices(
    name: str, workspace: Any, grid: Grid, *operands: jax.Array, **params: Any
) -> Sequence[jax.Array]:
    if grid.auto_devices > 1:
        # On Auto axes, the grid would hold a copy of each image in every cell.
        return [_by_gather(*operands, **params)]

    def call(grid: Grid, *operands: jax.Array) -> Sequence[jax.Array]:
        buffers = [*_result(grid.frame, *operands, **params), *workspace(grid.frame, *operands)]
        return grid.call(name, operands, buffers, **params)[:1]

    return on_whole_slices(grid, params["axes"], operands, call)


def _by_gather(*operands: jax.Array, axes: Sequence[int], order: int, mode: int) -> jax.Array:
    """Does what the kernel does, in XLA's own ops."""

    def one_member(fill: jax.Array, image: jax.Array, *coordinates: jax.Array) -> jax.Array:
        y, x = (with_first_like(coordinates[i], None)[i] for i in (0, -1))
        image = image.reshape(image.shape[-2:])
        return sample_by_gather(fill.reshape(()), image, y, x, order, MODES[mode])[None]

    return per_member(one_member, operands[0].ndim + axes[0], *operands)


def _define(name: str, workspace: Any) -> Op:
    def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        moving = {i: tangent for i, tangent in enumerate(tangents) if tangent is not None}

        def moved(own: dict[int, jax.Array]) -> jax.Array:
            return _by_gather(*(own.get(i, each) for i, each in enumerate(primals)), **params)

        tangent = jax.jvp(moved, [{i: primals[i] for i in moving}], [moving])[1]
        return op(*primals, **params), [tangent]

    sharded = functools.partial(_on_several_devices, name, workspace)
    op = Op(name, _result, workspace=workspace, sharded=sharded)
    op.define_jvp(jvp)
    return op


_exact = _define("map_coordinates", lambda *_, **params: [])
_filtered = _define("map_coordinates_texture", _aligned_copy)


@dispatch.jit(3, 4, 5)
def _map_coordinates(
    fill: jax.Array, image: jax.Array, coordinates: Any, order: int, mode: int, filtered: bool
) -> jax.Array:
    if not isinstance(coordinates, list):
        coordinates = [coordinates]
    else:
        rank = max(each.ndim for each in coordinates)
        coordinates = [
            jax.lax.expand_dims(each, range(1 + rank - each.ndim)) for each in coordinates
        ]
    sharding = jax.typeof(image).sharding
    if any(sharding.spec):
        image = jax.reshard(image, sharding.update(spec=PartitionSpec()))
    fill = saturated(fill, image.dtype)

    is_wide = any(each.dtype == np.float64 for each in (image, *coordinates))
    real = np.float64 if is_wide else np.float32
    coordinates = [each if _is_long_integer(each) else each.astype(real) for each in coordinates]
    rank = coordinates[0].ndim
    operands = [jax.lax.expand_dims(each, range(rank)) for each in (fill, image)]
    params: dict[str, Any] = {"axes": (-rank,), "order": order, "mode": mode}
    if any(map(_is_long_integer, coordinates)):
        if not all(isinstance(n, int) and n <= _LONGEST_FLOAT32_SIDE for n in image.shape):
            return _by_gather(*operands, *coordinates, **params).squeeze(0)
        coordinates = _folded_to_floats(coordinates, image.shape, MODES[mode], real)
    (result,) = (_filtered if filtered else _exact)(*operands, *coordinates, **params)
    return result.squeeze(0)


def _folded_to_floats(
    coordinates: list[jax.Array], shape: tuple[int, ...], mode: str, real: Any
) -> list[jax.Array]:
    """Brings integers into the image, where a float holds them exactly."""
    sides = np.reshape(shape, (2,) + (1,) * (coordinates[0].ndim - 1))
    return [
        folded(each, side, mode).astype(real) if _is_long_integer(each) else each
        for each, side in zip(coordinates, np.split(sides, len(coordinates)), strict=True)
    ]


def _is_long_integer(array: jax.Array) -> bool:
    return jnp.issubdtype(array.dtype, jnp.integer) and array.dtype.itemsize >= 4


def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike | Sequence[ArrayLike],
    order: int,
    mode: str = "constant",
    cval: ArrayLike = 0.0,
    *,
    hardware_filter: bool = False,
) -> jax.Array:
    """`jax.scipy.ndimage.map_coordinates` for a 2-D image. Use `vmap` for a stack.

    Each device needs the whole of any image that it samples. The result is differentiable in the
    image, the coordinates and `cval`.

    Args:
      input: an image of floats, uint8, uint16 or int16.
      coordinates: rows and columns, as two arrays that broadcast together or one of length 2.
      order: 0 for the nearest pixel, or 1 for bilinear interpolation.
      mode: "constant", "nearest", "wrap", "mirror" or "reflect", with JAX's meanings.
      cval: what lies beyond the edge in the constant mode. Outside the range of the image's dtype,
        a concrete one raises and a traced one saturates.
      hardware_filter: whether a GPU's texture units interpolate float32, with 8-bit weights.

    Returns:
      An array with the image's dtype, and the shape and sharding of the coordinates.
    """
    image, coordinates = as_image(input), as_coordinates(coordinates)
    if as_integer("order", order) not in (0, 1):
        raise ValueError(f"order must be 0 or 1, not {order}; scipy.ndimage has higher orders")
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, not {mode!r}; scipy.ndimage has others")
    fill = as_fill(cval, image.dtype, unit_of(input), is_used=mode == "constant")
    if as_flag("hardware_filter", hardware_filter):
        check_texture(image)
    options = int(order), MODES.index(mode), bool(hardware_filter and order)
    result: jax.Array = _map_coordinates(fill, image, coordinates, *options)
    return result
