"""Marks the k largest or smallest elements among all the leaves of a pytree."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import as_flag, check_scalar
from jax_gpuops._core.inputs import Data, as_flags
from jax_gpuops._core.leaves import read_leaves, shared_unit
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops import trees
from jax_gpuops._ops.order.quantile_op import kth_options
from jax_gpuops._ops.order.tree import on_shards, tree_quantiles
from jax_gpuops._ops.sort.search import rounded
from jax_gpuops._ops.top.amount import K, as_amount, k_operand, read_amount
from jax_gpuops._ops.top.quota import own_quota
from jax_gpuops._ops.top.scores import count_included, scores_of
from jax_gpuops._ops.top.threshold import Tally, as_count
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


def _marked(shard: Shard | None, *, leaves: Any, k: Any, largest: bool, absolute: bool) -> Arrays:
    data = {"leaves": leaves, "axes": (), "widening": trees.widening(leaves)}
    options = kth_options(trees.compared_dtype(leaves), largest, absolute)
    # Only the kernels read the threshold. A complex64 can carry its 64 bits with x64 off.
    if options["dtype"].itemsize == 8:
        options["dtype"] = np.complex64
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


@dispatch.jit(3, 4, 5)
def _masks_among(
    leaves: Any, wheres: Any, k: Any, largest: bool, absolute: bool, dtype: Any
) -> Any:
    # Unlike XLA's conversion, this one keeps subnormals.
    alike = [a if a.dtype == dtype else rounded(a, dtype, False)[0] for a in leaves]
    scores = scores_of(alike, wheres, largest, absolute)
    k = k_operand(k, 0, count_included(scores))
    masks = _tree_op(leaves=scores, k=k, largest=True, absolute=False)["masks"]
    return [mask & (own > 0) for mask, own in zip(masks, scores, strict=True)]


def _wheres(where: Any, structure: Any, leaves: Sequence[Data | None]) -> list[Any]:
    """One for each array that `trees.elements_of` gives."""

    def of_leaf(flags: Any, leaf: Data) -> Any:
        flags = None if flags is None else as_flags("where", flags, "its leaf", leaf.array)
        if flags is None or leaf.where is None:
            return flags
        return jnp.broadcast_to(flags, leaf.where.shape)[leaf.where]

    try:
        pairs = zip(structure.flatten_up_to(where), leaves, strict=True)
    except ValueError as error:
        raise ValueError(f"where must have the tree's structure: {error}") from error
    return [of_leaf(flags, leaf) for flags, leaf in pairs if leaf and trees.has_elements(leaf)]


def _unmarked(leaf: Any, data: Data | None) -> jax.Array:
    array = data.array if data else leaf
    if isinstance(array, jax.Array):
        return array.astype(bool) if 0 in array.shape else jnp.zeros_like(array, bool)
    return jnp.zeros(array.shape if isinstance(array, np.ndarray) else (), bool)


def _in_place(mask: jax.Array, data: Data) -> jax.Array:
    """From a mask of the elements that are not masked to one of them all."""
    if data.where is None:
        return mask
    places = np.cumsum(data.where).reshape(data.where.shape) - 1
    return jnp.take(mask, places, mode="clip") & data.where


def tree_top_k_mask(
    tree: Any,
    k: ArrayLike | None = None,
    *,
    fraction: ArrayLike | None = None,
    largest: bool = True,
    absolute: bool = False,
    where: Any = None,
) -> Any:
    """`top_k_mask` of all the elements of all the leaves, without concatenating them.

    Args:
      tree: as for `tree_notnear_count`.
      k: an integer from 0 to the number of elements. A traced one is clamped to that range.
      fraction: in k's place, a share of the elements. Unlike a traced k with x64 off, a traced
        fraction serves a model of any size.
      largest: if False, it marks the k smallest.
      absolute: whether to compare magnitudes.
      where: a tree of the same structure, as for `top_k_mask`. None includes a whole leaf.

    Returns:
      A tree of bool arrays, each with its leaf's shape and sharding, in which exactly k elements
      are True. Ties go to the earlier leaf.

    Example:
      >>> model = {"bias": np.float32([1, -4]), "weights": np.float16([2, 9, -3])}
      >>> print(*jax_gpuops.tree_top_k_mask(model, fraction=0.4, absolute=True).values())
      [False  True] [False  True False]
    """
    (given, structure), leaves = jax.tree.flatten(tree), read_leaves(tree, ranks=True)
    shared_unit(leaves, "their elements are compared")
    arrays, (name, value) = trees.elements_of(leaves), read_amount(k, fraction)
    check_scalar(name, value)
    length = sum(math.prod(a.shape) for a in arrays)
    amount = as_amount(name, value, length, "all the leaves", where is not None)
    flags = as_flag("largest", largest), as_flag("absolute", absolute)
    if where is None or not arrays:
        masks = iter(_masks(arrays, amount, *flags) if arrays else ())
    else:
        wheres, dtype = _wheres(where, structure, leaves), trees.compared_dtype(arrays)
        masks = iter(_masks_among(arrays, wheres, amount, *flags, dtype))
    flat = (
        _in_place(next(masks), data) if data and trees.has_elements(data) else _unmarked(leaf, data)
        for leaf, data in zip(given, leaves, strict=True)
    )
    return jax.tree.unflatten(structure, flat)
