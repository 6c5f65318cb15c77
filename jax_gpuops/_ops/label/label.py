"""SciPy's `label` (ffi/ops/label/label.h)."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from numpy.typing import NDArray

from jax_gpuops._core.arguments import WITH_BOOL
from jax_gpuops._core.call import Call
from jax_gpuops._core.images import as_image_axes, as_pattern
from jax_gpuops._core.inputs import read
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import index_dtype
from jax_gpuops._ops.label import borders
from jax_gpuops._ops.order.keys import is_nonzero
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


def _workspace_bytes(call: Call) -> Any:
    """Five ids or fewer for each word of 32 pixels, and one for each stretch."""
    pixels, structure = math.prod(call.loop), call["structure"]
    is_narrow = isinstance(pixels, int) and pixels < 2**31 - 1 and call["dtype"] == np.int32
    stretches = pixels
    if call.axes and structure[len(structure) // 2 - 1]:
        *others, row = call.loop[: call.axes[-1] + 1]
        stretches = math.prod(others) * ((row + 1) // 2)
    return (4 if is_narrow else 8) * (stretches + pixels // 10 + 64)


def _labelled(mask: jax.Array, structure: NDArray[Any], dtype: Any) -> Arrays:
    """Along the last axes. Without those of extent 1, the rows are as long as can be."""
    extents = dict(enumerate(mask.shape[mask.ndim - structure.ndim :], -structure.ndim))
    steps = structure[tuple(1 if n == 1 else slice(None) for n in extents.values())]
    axes = [axis for axis, n in extents.items() if n != 1]
    return _label(mask=mask, axes=axes, structure=np.ravel(steps).astype(int).tolist(), dtype=dtype)


def _on_shard(shard: Shard, mask: jax.Array, structure: Any, dtype: Any, **_: Any) -> Arrays:
    axes = shard.call.axes
    steps = np.reshape(structure, [3 if i in axes else 1 for i in range(axes[0], mask.ndim)])
    steps = np.broadcast_to(steps, (3,) * steps.ndim)
    own = _labelled(shard.without_padding(mask, "mask"), steps, dtype)
    return borders.merged(shard, own["labels"], steps) if mask.size else own


_label = Op(
    "label",
    Signature(
        [Operand("mask", bool)],
        [Result("labels", "dtype"), Result("count", "dtype", reduced=True)],
        {"axes": tuple, "structure": tuple, "dtype": np.dtype},
        workspace=_workspace_bytes,
    ),
    _on_shard,
)


def _as_structure(value: Any, axes: Sequence[int]) -> NDArray[Any]:
    """With its dimensions in the order of the image's."""
    shape = (3,) * len(axes)
    if value is None:
        return np.asarray(abs(np.indices(shape) - 1).sum(0) <= 1)
    structure = as_pattern("structure", value)
    if structure.shape != shape:
        raise ValueError(
            f"structure must have shape {shape}, with 3 steps along each of the image's axes, but "
            f"has {structure.shape}"
        )
    if (structure != np.flip(structure)).any():
        raise ValueError("structure must be symmetric about its center")
    return structure.transpose(np.argsort(axes).tolist())


@dispatch.jit(2, 3, 4)
def _label_stack(
    x: jax.Array, where: Any, axes: tuple[int, ...], structure: tuple[bool, ...], dtype: Any
) -> tuple[jax.Array, jax.Array]:
    last = tuple(range(-len(axes), 0))
    mask = jnp.moveaxis(is_nonzero(x) if where is None else is_nonzero(x) & where, axes, last)
    found = _labelled(mask, np.reshape(structure, (3,) * len(axes)), dtype)
    return jnp.moveaxis(found["labels"], last, axes), found["count"].squeeze(last)


def label(
    input: ArrayLike, structure: ArrayLike | None = None, *, axes: int | Sequence[int] | None = None
) -> tuple[jax.Array, jax.Array]:
    """`scipy.ndimage.label`, with SciPy's numbers. A sharded image exchanges only its borders.

    Args:
      input: an array whose pixels count if they are not 0, and are not masked.
      structure: which steps join two pixels. It has extent 3 along each of `axes`, is symmetric
        about its center, and is known while tracing. By default, those along one axis do.
      axes: an image's one to three axes, or None for all. The others are a stack of images, each of
        which is numbered from 1.

    Returns:
      The labels, with input's shape and sharding and 0 for the background, and each image's number
      of objects. Both are int32, or int64 for an image of 2^31 pixels or more.

    Example:
      >>> labels, count = jax_gpuops.label([[1, 0, 1], [1, 0, 0], [0, 1, 1]])
      >>> print(labels, count)
      [[1 0 2]
       [1 0 0]
       [0 3 3]] 3
    """
    x, where, _ = read("input", input, WITH_BOOL)
    given = as_image_axes(axes, x.ndim)
    steps = tuple(_as_structure(structure, given).ravel().tolist())
    pixels = math.prod(x.shape[axis] for axis in given)
    is_large = isinstance(pixels, int) and pixels >= 2**31
    dtype = index_dtype("input", pixels, signed=True) if is_large else np.dtype(np.int32)
    found: tuple[jax.Array, jax.Array] = _label_stack(x, where, tuple(sorted(given)), steps, dtype)
    return found
