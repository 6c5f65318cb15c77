"""How many values lie outside center ± radius in each leaf of a pytree?"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.sharding import PartitionSpec
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_array, as_flag, check_scalar, index_dtype
from jax_gpuops._core.frame import Frame, MeshAxes, mesh_axes_of
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.op import Op
from jax_gpuops._core.scalars import Bound, aligned, as_bound
from jax_gpuops._core.units import unit_of
from jax_gpuops._ops.outliers.count import count_op


# The frame holds only mapped dimensions, and each leaf's own are its tail.
def _result(frame: Frame, *operands: Any, index_bytes: int, **params: Any) -> list[ShapedArray]:
    return [frame.array((*frame.shape, len(operands) - 2), f"i{index_bytes}")]


def _on_several_devices(grid: Grid, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    if grid.auto_devices == 1:
        return _tree_op.on_grid(grid, *operands, **params)
    # One call would force one sharding on all the leaves.
    rank = grid.frame.rank

    @jax.jit
    def count_leaf(leaf: jax.Array, *bounds: jax.Array) -> jax.Array:
        (count,) = count_op(
            leaf,
            *(jax.lax.expand_dims(bound, range(rank, leaf.ndim)) for bound in bounds),
            axes=tuple(range(rank - leaf.ndim, 0)),
            index_bytes=params["index_bytes"],
            flag_nan=params["flag_nan"],
        )
        return jnp.broadcast_to(count.squeeze(tuple(range(rank, leaf.ndim))), grid.frame.shape)

    *leaves, center, radius = operands
    return [jnp.stack([count_leaf(leaf, center, radius) for leaf in leaves], axis=-1)]


_tree_op: Op = Op("tree_notnear_count", _result, sharded=_on_several_devices)


def _sharded_along(leaf: jax.Array, maps: int = 0) -> MeshAxes:
    return sum(map(mesh_axes_of, tuple(jax.typeof(leaf).sharding.spec)[maps:]), start=())


def _sum_over_explicit_shards(count: Any, operands: Sequence[jax.Array], maps: int) -> jax.Array:
    """Counts all leaves on each device, and adds the counts up in one collective.

    The first `maps` dimensions of each operand are mapped ones. They are handled here, since
    JAX 0.10.2 gathers a sharded dimension that `vmap` brings to a `shard_map`.
    """

    @jax.custom_batching.custom_vmap
    def total(*operands: jax.Array) -> jax.Array:
        types = [jax.typeof(operand) for operand in operands]
        frame = Frame.of(types, types[0].ndim - maps)
        sharded_along = [_sharded_along(leaf, maps) for leaf in operands[:-2]]
        used = set().union(*sharded_along)
        names = tuple(name for name in frame.mesh.axis_names if name in used)
        partial = jax.shard_map(
            lambda *shards: count(*shards)[..., None, :],
            mesh=frame.mesh,
            in_specs=tuple(PartitionSpec(*aval.sharding.spec) for aval in types),
            out_specs=PartitionSpec(*(axes or None for axes in frame.mesh_axes), names),
            axis_names=used.union(*frame.mesh_axes),
        )(*operands)
        # Of the devices that hold copies of a shard, only the first one counts.
        places = np.indices([frame.mesh.shape[name] for name in names]).reshape(len(names), -1).T
        copied = np.array([[name not in own for own in sharded_along] for name in names])
        firsts = jax.lax.expand_dims(places @ copied == 0, range(maps))
        counts: jax.Array = (partial * firsts.astype(partial.dtype)).sum(-2, partial.dtype)
        return counts

    @total.def_vmap
    def mapped(
        size: int, is_mapped: Sequence[bool], *operands: jax.Array
    ) -> tuple[jax.Array, bool]:
        lined_up = [
            each if own else each[None] for each, own in zip(operands, is_mapped, strict=True)
        ]
        return _sum_over_explicit_shards(count, lined_up, maps + 1), True

    counts: jax.Array = total(*map(jax.lax.stop_gradient, operands))
    return counts


@dispatch.jit(3)
def _tree_count(leaves: list[jax.Array], center: Bound, radius: Bound, flag_nan: bool) -> jax.Array:
    dtype = index_dtype("a leaf", max((math.prod(leaf.shape) for leaf in leaves), default=0))
    if not leaves:
        return jnp.zeros(0, dtype)
    # XLA crashes on an empty operand of shard_map, so a scalar stands in and its count is dropped.
    filled = np.array([0 not in leaf.shape for leaf in leaves])
    leaves = [leaf if keep else jnp.uint8(0) for leaf, keep in zip(leaves, filled, strict=True)]

    def count(*operands: jax.Array) -> jax.Array:
        params = {"tail_rank": leaves[0].ndim, "index_bytes": dtype.itemsize}
        return _tree_op(*operands, **params, flag_nan=flag_nan)[0]

    operands = [*leaves, aligned(center, 0), aligned(radius, 0)]
    if any(map(_sharded_along, leaves)):
        counts = _sum_over_explicit_shards(count, operands, maps=0)
    else:
        counts = count(*operands)
    return counts if filled.all() else counts * filled.astype(dtype)


def _as_scalar_bound(name: str, value: Any, leaves: Sequence[Any]) -> Bound:
    check_scalar(name, value)
    unit = unit_of(value)
    if unit is not None and leaves:
        unit, *others = map(unit_of, leaves)
        if any(other != unit for other in others):
            raise ValueError(f"{name} has a unit, so all the leaves must have one and the same")
    return as_bound(name, value, (), unit)


def tree_notnear_count(
    tree: Any, center: ArrayLike, radius: ArrayLike, *, flag_nan: bool = False
) -> jax.Array:
    """Returns `notnear_count` of each leaf, as one array in the order of `jax.tree.leaves`.

    Args:
      tree: a pytree of arrays, which may differ in dtype, shape and sharding.
      center: a scalar.
      radius: a scalar.
      flag_nan: whether NaN elements count as outside.
    """
    given = jax.tree.leaves(tree)
    try:
        leaves = [as_array("each leaf", leaf) for leaf in given]
    except (TypeError, ValueError):
        # Spelling out every path would slow each call down.
        for path, leaf in jax.tree.leaves_with_path(tree):
            as_array(f"tree{jax.tree_util.keystr(path)}", leaf)
        raise
    bounds = _as_scalar_bound("center", center, given), _as_scalar_bound("radius", radius, given)
    counts: jax.Array = _tree_count(leaves, *bounds, as_flag("flag_nan", flag_nan))
    return counts
