"""Samples 2-D images at arbitrary coordinates."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_flag, as_integer
from jax_gpuops._core.call import Call
from jax_gpuops._core.indexing import per_batch_element, replicated, row
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.units import unit_of
from jax_gpuops._ops.resample.arguments import (
    as_coordinates,
    as_fill,
    as_image,
    check_texture,
    saturated,
)
from jax_gpuops._ops.resample.by_gather import folded, sample_by_gather

MODES = tuple(_native.choices["mode"])
# A float32 holds every integer up to this.
_LONGEST_FLOAT32_SIDE = 2**24


def _aligned_copy_bytes(call: Call) -> Any:
    (images,), line = call.buffers("image"), _native.constants["texture_alignment"]
    return math.prod(images.loop) * (call["height"] * -(-4 * call["width"] // line) + 1) * line


def _by_gather(
    coordinates: Sequence[jax.Array],
    image: jax.Array,
    fill: jax.Array,
    axes: Sequence[int],
    order: int,
    mode: str,
) -> jax.Array:
    """Does what the kernel does, in XLA's own ops."""

    def one_image(fill: jax.Array, image: jax.Array, *coordinates: jax.Array) -> jax.Array:
        y, x = (row(coordinates[i], i) for i in (0, -1))
        image = replicated(image.reshape(image.shape[-2:]))
        return sample_by_gather(fill.reshape(()), image, y, x, order, mode)[None]

    return per_batch_element(one_image, fill.ndim + axes[0], fill, image, *coordinates)


def _define(name: str, workspace: Callable[[Call], Any] | None = None) -> Op:
    # After any mapped dimensions, the loop has one for the two coordinates, which `axes` names, and
    # then those of the samples. The coordinates are one array that spans it, or two that do not.
    signature = Signature(
        [
            Operand("coordinates", "R", variadic=True),
            Operand("image", "T", ("height", "width")),
            Operand("fill", "T"),
        ],
        [Result("samples", "T", reduced=True)],
        {"axes": tuple, "order": int, "mode": list(MODES)},
        workspace,
    )

    def jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
        def moved(moving: Arrays) -> jax.Array:
            operands = jax.tree.map(lambda p, own: p if own is None else own, primals, moving)
            return _by_gather(**operands, **parameters)

        moving = jax.tree.map(lambda p, own: None if own is None else p, primals, tangents)
        return op(**primals, **parameters), {"samples": jax.jvp(moved, [moving], [tangents])[1]}

    op = Op(name, signature)
    op.define_jvp(jvp)
    return op


_exact = _define("map_coordinates")
_filtered = _define("map_coordinates_texture", _aligned_copy_bytes)


@dispatch.jit(3, 4, 5)
def _map_coordinates(
    fill: jax.Array, image: jax.Array, coordinates: Any, order: int, mode: str, filtered: bool
) -> Any:
    if not isinstance(coordinates, list):
        coordinates = [coordinates]
    else:
        rank = max(each.ndim for each in coordinates)
        coordinates = [
            jax.lax.expand_dims(each, range(1 + rank - each.ndim)) for each in coordinates
        ]
    fill = saturated(fill, image.dtype)

    is_wide = any(each.dtype == np.float64 for each in (image, *coordinates))
    real = np.float64 if is_wide else np.float32
    coordinates = [each if _is_long_integer(each) else each.astype(real) for each in coordinates]
    rank = coordinates[0].ndim
    arguments: dict[str, Any] = {
        "image": jax.lax.expand_dims(image, range(rank)),
        "fill": jax.lax.expand_dims(fill, range(rank)),
        "axes": (-rank,),
        "order": order,
        "mode": mode,
    }
    if any(map(_is_long_integer, coordinates)):
        if not all(isinstance(n, int) and n <= _LONGEST_FLOAT32_SIDE for n in image.shape):
            return _by_gather(coordinates, **arguments).squeeze(0)
        coordinates = _folded_to_floats(coordinates, image.shape, mode, real)
    op = _filtered if filtered else _exact
    return op(coordinates=coordinates, **arguments)["samples"].squeeze(0)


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
    options = int(order), str(mode), bool(hardware_filter and order)
    result: jax.Array = _map_coordinates(fill, image, coordinates, *options)
    return result
