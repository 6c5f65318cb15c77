"""The primitive that lists outliers in row-major order, and the merging of its shards' lists."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_gpuops import _native
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.op import Op


def _results(
    frame: Frame,
    x: ShapedArray,
    *bounds: ShapedArray,
    axes: Sequence[int],
    size: int,
    index_bytes: int,
    flat: bool,
    with_values: bool,
    flag_nan: bool,
) -> list[ShapedArray]:
    """The count, the indices and perhaps the values. `axes` are all but the mapped dimensions."""
    members, index = frame.reduced(axes), f"i{index_bytes}"
    lists = [index] * (1 if flat else len(axes)) + [x.dtype] * with_values
    return [frame.array(members, index), *(frame.array((*members, size), each) for each in lists)]


def _progress_words(frame: Frame, axes: Sequence[int], elements: int) -> ShapedArray:
    """Where CUDA blocks publish their counts, for lists of up to this many elements."""
    words = 2 * (elements // _native.shortest_select_span + 2)
    return frame.array((*frame.reduced(axes), words), np.uint32)


def _workspace(frame: Frame, *operands: Any, axes: Sequence[int], **params: Any) -> list[Any]:
    return [_progress_words(frame, axes, math.prod(frame.shape[axis] for axis in axes))]


def _merge_shards(grid: Grid, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    """Each shard spreads `size` candidates over its cells. Sorting them all gives the first."""
    frame, axes, size = grid.frame, params["axes"], params["size"]
    extents = [frame.shape[axis] for axis in axes]
    elements = math.prod(extents)
    per_cell = max(1, -(-min(size, elements) // grid.fewest_cells(axes)))
    own: dict[str, Any] = params | {"size": per_cell, "flat": True}
    buffers = _results(frame, *map(jax.typeof, operands), **own)
    buffers.append(_progress_words(frame, axes, grid.cell_size(axes)))
    counts, *lists, _ = grid.call("notnear_select", operands, buffers, located=True, **own)

    # As integers, the values pass through XLA unchanged.
    members = frame.shape[: frame.rank - len(axes)]
    lists = [each.view(f"i{each.dtype.itemsize}").reshape(*members, -1) for each in lists]
    positions, *values = (each[..., :size] for each in jax.lax.sort(lists, is_stable=False))
    missing = [(0, 0)] * len(members) + [(0, size - positions.shape[-1])]
    positions = jnp.pad(positions, missing, constant_values=elements)
    values = [jnp.pad(each, missing).view(operands[0].dtype) for each in values]

    extents = [elements] if params["flat"] else extents
    indices = [
        jnp.where(positions < elements, index, extent if params["with_values"] else 0)
        for index, extent in zip(jnp.unravel_index(positions, extents), extents, strict=True)
    ]
    shape = (*frame.reduced(axes), size)
    count = counts.sum(axes, counts.dtype, keepdims=True)
    return [count, *(each.reshape(shape) for each in (*indices, *values))]


select_op = Op("notnear_select", _results, workspace=_workspace, sharded=_merge_shards)
