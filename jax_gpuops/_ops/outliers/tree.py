"""How many values lie outside center ± radius in each leaf of a pytree?"""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_array, as_flag, check_scalar, index_dtype
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.scalars import Bound, as_bound
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.units import unit_of
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._ops.outliers.count import count_op
from jax_gpuops._sharding.shard import Shard

# The loop has only mapped dimensions.
_SIGNATURE = Signature(
    [Operand("leaves", core=..., variadic=True), *predicate.BOUNDS],
    [Result("counts", "index_dtype", (lambda call: len(call.buffers("leaves")),))],
    {"index_dtype": np.dtype, "flag_nan": bool},
)


def _sum_over_shards(shard: Shard, leaves: list[jax.Array], **arguments: Any) -> Arrays:
    """The leaves share a launch, but for any with padding, which only `count_op` can skip."""
    rank, paddings = len(shard.shape), shard.core_paddings("leaves")
    even = [
        jnp.zeros((*leaf.shape[:rank], 0), leaf.dtype) if padding else leaf
        for leaf, padding in zip(leaves, paddings, strict=True)
    ]
    counts = _tree_op(leaves=even, **arguments)["counts"]
    for index, (leaf, padding) in enumerate(zip(leaves, paddings, strict=True)):
        if padding:
            core = tuple(range(rank, leaf.ndim))
            bounds = {
                bound.name: jax.lax.expand_dims(arguments[bound.name], core)
                for bound in predicate.BOUNDS
                if bound.name in arguments
            }
            axes = tuple(axis - leaf.ndim for axis in core)
            own = count_op(x=leaf, axes=axes, **arguments | bounds | padding)
            column = jnp.broadcast_to(own["counts"].squeeze(core), shard.shape)
            counts = jax.lax.dynamic_update_index_in_dim(counts, column, index, rank)
    return {"counts": shard.sum_over_cores("leaves", counts)}


_tree_op: Op = Op("tree_notnear_count", _SIGNATURE, _sum_over_shards)


@dispatch.jit(3)
def _tree_count(leaves: list[jax.Array], center: Bound, radius: Bound, flag_nan: bool) -> Any:
    known_sizes = (leaf.size for leaf in leaves if not jax.export.is_symbolic_dim(leaf.size))
    dtype = index_dtype("a leaf", max(known_sizes, default=0))
    if not leaves:
        return jnp.zeros(0, dtype)
    bounds = predicate.bounds(center, radius, 0)
    return _tree_op(leaves=leaves, **bounds, index_dtype=dtype, flag_nan=flag_nan)["counts"]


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
