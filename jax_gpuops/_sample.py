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
from jax_gpuops._core.arguments import Array, as_array, as_flag, as_integer, check_scalar
from jax_gpuops._core.exchange import on_whole_slices
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.op import Op
from jax_gpuops._sample_by_gather import MODES, sample_by_gather

_INTEGER_PIXELS = np.uint8, np.uint16, np.int16
_ALTERNATIVE = "jax.scipy.ndimage.map_coordinates"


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
        return [_mapped_gather(grid.frame.rank + params["axes"][0], operands, params)]

    def call(grid: Grid, *operands: jax.Array) -> Sequence[jax.Array]:
        buffers = [*_result(grid.frame, *operands, **params), *workspace(grid.frame, *operands)]
        return grid.call(name, operands, buffers, **params)[:1]

    return on_whole_slices(grid, params["axes"], operands, call)


def _mapped_gather(maps: int, operands: Sequence[jax.Array], params: dict[str, Any]) -> jax.Array:
    if maps == 0:
        fill, image, *coordinates = operands
        image = image.reshape(image.shape[-2:])
        y, x = coordinates[0][0], coordinates[-1][-1]
        return sample_by_gather(
            fill.reshape(()), image, y, x, params["order"], MODES[params["mode"]]
        )[None]
    size = max(map(len, operands))
    axes = [0 if len(each) == size else None for each in operands]
    members = [each if len(each) == size else each[0] for each in operands]
    return jax.vmap(lambda *own: _mapped_gather(maps - 1, own, params), axes)(*members)


def _define(name: str, workspace: Any) -> Op:
    sharded = functools.partial(_on_several_devices, name, workspace)
    return Op(name, _result, workspace=workspace, sharded=sharded)


_exact = _define("map_coordinates", lambda *_, **params: [])
_filtered = _define("map_coordinates_texture", _aligned_copy)


@functools.partial(jax.custom_jvp, nondiff_argnums=(3, 4, 5))
def _sample(
    fill: jax.Array, image: jax.Array, coordinates: Any, order: int, mode: int, filtered: bool
) -> jax.Array:
    rank = coordinates[0].ndim
    (result,) = (_filtered if filtered else _exact)(
        jax.lax.expand_dims(fill, range(rank)),
        jax.lax.expand_dims(image, range(rank)),
        *coordinates,
        axes=(-rank,),
        order=order,
        mode=mode,
    )
    return result.squeeze(0)


@_sample.defjvp
def _sample_jvp(order: int, mode: int, filtered: bool, primals: Any, tangents: Any) -> Any:
    def by_gather(fill: jax.Array, image: jax.Array, coordinates: Any) -> jax.Array:
        y, x = coordinates[0][0], coordinates[-1][-1]
        return sample_by_gather(fill, image, y, x, order, MODES[mode])

    return _sample(*primals, order, mode, filtered), jax.jvp(by_gather, primals, tangents)[1]


@functools.partial(jax.jit, static_argnums=(3, 4, 5))
def _map_coordinates(
    fill: jax.Array, image: jax.Array, coordinates: Any, order: int, mode: int, filtered: bool
) -> jax.Array:
    if isinstance(coordinates, list):
        rank = max(each.ndim for each in coordinates)
        coordinates = [
            jax.lax.expand_dims(each, range(1 + rank - each.ndim)) for each in coordinates
        ]
    else:
        coordinates = [coordinates]
    is_wide = any(each.dtype == np.float64 for each in (image, *coordinates))
    coordinates = [each.astype(np.float64 if is_wide else np.float32) for each in coordinates]
    sharding = jax.typeof(image).sharding
    if any(sharding.spec):
        image = jax.reshard(image, sharding.update(spec=PartitionSpec()))
    return _sample(fill.astype(image.dtype), image, coordinates, order, mode, filtered)


def _as_image(value: Any) -> Array:
    image = as_array("input", value)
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
    if any(isinstance(n, int) and not 0 < n <= _native.longest_image_side for n in image.shape):
        raise ValueError(
            f"input must have 1 to {_native.longest_image_side} pixels on each side, not "
            f"{image.shape}"
        )
    return image


def _as_coordinates(value: Any) -> Array | list[Array]:
    if isinstance(value, list | tuple):
        pair = [
            as_array("coordinates", jnp.asarray(each) if isinstance(each, list | tuple) else each)
            for each in value
        ]
        if len(pair) == 2:
            try:
                jnp.broadcast_shapes(pair[0].shape, pair[1].shape)
            except ValueError:
                shapes = f"{pair[0].shape} and {pair[1].shape}"
                raise ValueError(f"coordinates must broadcast together, unlike {shapes}") from None
            return pair
    elif (stacked := as_array("coordinates", value)).shape[:1] == (2,):
        return stacked
    raise ValueError("coordinates must be two arrays, of rows and of columns, or one of length 2")


def _check_texture(image: Array) -> None:
    if image.dtype != np.float32:
        raise TypeError(f"hardware_filter needs float32 input, not {image.dtype}; leave it off")
    limits = _native.largest_texture
    if any(isinstance(n, int) and n > most for n, most in zip(image.shape, limits, strict=True)):
        raise ValueError(
            f"hardware_filter takes images of up to {limits[0]} × {limits[1]}, not {image.shape}; "
            "leave it off"
        )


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
      cval: what lies beyond the edge in the constant mode.
      hardware_filter: whether a GPU's texture units interpolate float32, with 8-bit weights.

    Returns:
      An array with the image's dtype, and the shape and sharding of the coordinates.
    """
    image, coordinates = _as_image(input), _as_coordinates(coordinates)
    if as_integer("order", order) not in (0, 1):
        raise ValueError(f"order must be 0 or 1, not {order}; scipy.ndimage has higher orders")
    if not isinstance(mode, str) or mode not in MODES:
        raise ValueError(f"mode must be one of {MODES}, not {mode!r}; scipy.ndimage has others")
    fill = as_array("cval", cval)
    check_scalar("cval", fill)
    if as_flag("hardware_filter", hardware_filter):
        _check_texture(image)
    options = int(order), MODES.index(mode), bool(hardware_filter and order)
    result: jax.Array = _map_coordinates(fill, image, coordinates, *options)
    return result
