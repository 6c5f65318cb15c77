"""The primitive that lists outliers in row-major order, and the merging of its shards' lists."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.sharding import PartitionSpec

from jax_gpuops import _native
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.mapped import per_member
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


def _picked(x: jax.Array, *indices: jax.Array) -> jax.Array:
    sharding = jax.typeof(x).sharding
    whole = sharding.update(spec=PartitionSpec()) if sharding.mesh.explicit_axes else None
    return x.at[indices].get(mode="fill", fill_value=0, out_sharding=whole)


def _jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    """Only the values are floats, and they move with x alone."""
    _, *indices, _ = results = select_op(*primals, **params)
    tangent, picked = tangents[0], None
    if tangent is not None and tangent.size != 0:
        picked = per_member(_picked, tangent.ndim - len(indices), tangent, *indices)
    return results, [None] * (len(results) - 1) + [picked]


select_op = Op("notnear_select", _results, workspace=_workspace, sharded=_merge_shards)
select_op.define_jvp(_jvp)
