"""Marks the k largest or smallest elements among all the leaves of a pytree."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_flag, check_scalar
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops import trees
from jax_gpuops._ops.order.quantile_op import kth_options, value_dtype
from jax_gpuops._ops.order.tree import on_shards, tree_quantiles
from jax_gpuops._ops.top.mask import K, as_k, k_operand
from jax_gpuops._ops.top.quota import own_quota
from jax_gpuops._ops.top.threshold import Tally, as_count
from jax_gpuops._sharding.shard import Shard


def _marked(shard: Shard | None, *, leaves: Any, k: Any, largest: bool, absolute: bool) -> Arrays:
    data = {"leaves": leaves, "axes": (), "widening": trees.widening(leaves)}
    options = kth_options(largest, absolute)
    dtype = value_dtype(trees.compared_dtype(leaves), options["method"], absolute)
    # Only the kernels read the threshold. A complex64 can carry its 64 bits with x64 off.
    options["dtype"] = np.complex64 if dtype.itemsize == 8 else dtype
    if shard:
        # The devices must agree on when to stop, in the slices that are padding too.
        k = shard.without_padding(k, "k")
    kth = (functools.partial(on_shards, shard) if shard else tree_quantiles)(**data, q=k, **options)
    tally = Tally(
        True,
        **data,
        wheres=trees.wheres(shard) if shard else [],
        threshold=kth["values"].squeeze(-1),
        largest=largest,
        absolute=absolute,
    )
    if not shard:
        return {"masks": tally.masks(tally.quota(as_count(k)))}
    quota = own_quota(shard.across_cores(), shard.core_tilings("leaves"), tally, as_count(k))
    return {"masks": tally.masks(quota)}


_tree_op = Op(
    "tree_top_k_mask",
    Signature(
        [trees.LEAVES[0], K],
        [Result("masks", bool, like="leaves")],
        {"largest": bool, "absolute": bool},
    ),
    _marked,
)
_tree_op.define_program(lambda call: functools.partial(_marked, None))


@dispatch.jit(2, 3)
def _masks(leaves: list[jax.Array], k: Any, largest: bool, absolute: bool) -> Any:
    return _tree_op(leaves=leaves, k=k_operand(k, 0), largest=largest, absolute=absolute)["masks"]


def _unmarked(leaf: Any) -> jax.Array:
    if isinstance(leaf, jax.Array):
        return leaf.astype(bool) if 0 in leaf.shape else jnp.zeros_like(leaf, bool)
    return jnp.zeros(leaf.shape if isinstance(leaf, np.ndarray) else (), bool)


def tree_top_k_mask(
    tree: Any, k: ArrayLike, *, largest: bool = True, absolute: bool = False
) -> Any:
    """`top_k_mask` of all the elements of all the leaves, without concatenating them.

    Args:
      tree: a pytree of arrays, which may differ in dtype, shape and sharding. Bools, PRNG keys and
        other leaves that are not numbers count as empty.
      k: an integer from 0 to the number of elements. A traced one is clamped to that range.
      largest: if False, it marks the k smallest.
      absolute: whether to compare magnitudes.

    Returns:
      A tree of bool arrays, each with its leaf's shape and sharding, in which exactly k elements
      are True. Ties go to the earlier leaf.
    """
    (given, structure), leaves = jax.tree.flatten(tree), trees.as_leaves(tree)
    trees.shared_unit(tree, "their elements are compared")
    filled: list[Any] = list(filter(trees.has_elements, leaves))
    count = as_k(k, sum(math.prod(leaf.shape) for leaf in filled), "all the leaves")
    check_scalar("k", count)
    flags = as_flag("largest", largest), as_flag("absolute", absolute)
    masks = iter(_masks(filled, count, *flags) if filled else ())
    pairs = zip(given, leaves, strict=True)
    flat = (next(masks) if trees.has_elements(leaf) else _unmarked(own) for own, leaf in pairs)
    return jax.tree.unflatten(structure, flat)
