"""Marks the k largest or smallest elements of each slice."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import (
    INTEGER_DTYPES,
    WITH_BOOL,
    Array,
    as_array,
    as_axes,
    as_flag,
    as_integer,
)
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.scalars import HostWords, floats_operand
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.quantile_op import kth_options, quantiles
from jax_gpuops._ops.order.statistics import Axis, with_rank
from jax_gpuops._ops.top.levels import most_searched
from jax_gpuops._ops.top.quota import own_quota
from jax_gpuops._ops.top.threshold import Tally, as_count
from jax_gpuops._ops.top.top_k import check_k
from jax_gpuops._sharding.shard import Shard

K = Operand("k", core=(1, "k_words"))
_PARAMETERS = {"axes": tuple, "largest": bool, "absolute": bool}

_of_short_slices = Op(
    "top_k_mask", Signature([Operand("x"), K], [Result("mask", bool)], _PARAMETERS)
)


def _marked(shard: Shard | None, *, x: jax.Array, k: jax.Array, **arguments: Any) -> Arrays:
    flags = shard.is_not_padding(shard.slice_tiling()) if shard else None
    wheres = [] if flags is None else [with_rank(flags.ravel(), x.ndim + 1)]
    tally, k = Tally(True, leaves=[x], wheres=wheres, widening="none", **arguments), as_count(k)
    quota = own_quota(shard, [shard.slice_tiling()], tally, k) if shard else tally.quota(k)
    return {"mask": tally.masks(quota)[0]}


_by_threshold = Op(
    "top_k_mask_by_threshold",
    Signature([Operand("x"), Operand("threshold"), K], [Result("mask", bool)], _PARAMETERS),
    _marked,
)
_by_threshold.define_program(lambda call: functools.partial(_marked, None))


def as_k(value: Any, length: Any, owner: str) -> HostWords | Array:
    """A host integer is checked, and keeps all its bits. The kernels clamp any other."""
    if jax.export.is_symbolic_dim(value):
        return jnp.asarray(value)
    if isinstance(value, jax.Array) or np.ndim(value):
        return as_array(
            "k", np.asarray(value) if isinstance(value, list | tuple) else value, INTEGER_DTYPES
        )
    k = as_integer("k", value)
    check_k(k, length, owner)
    return HostWords(np.array([[k]], np.uint64).view(np.uint32))


def k_operand(k: Any, rank: int) -> jax.Array:
    """An array must have the loop's rank."""
    if isinstance(k, HostWords):
        return floats_operand(k, rank)
    counts = jnp.maximum(k, 0).astype(np.uint64 if k.dtype.itemsize == 8 else np.uint32)
    return jax.lax.expand_dims(counts, (rank, rank + 1))


@dispatch.jit(2, 3, 4)
def _top_k_mask(x: jax.Array, k: Any, axes: tuple[int, ...], largest: bool, absolute: bool) -> Any:
    x = jax.lax.stop_gradient(x.astype(np.uint8) if x.dtype == bool else x)
    if not isinstance(k, HostWords) and k.ndim < x.ndim:
        k = jax.lax.expand_dims(with_rank(k, x.ndim - len(axes)), axes)
    k, length = k_operand(k, x.ndim), math.prod(x.shape[axis] for axis in axes)
    parameters = {"axes": axes, "largest": largest, "absolute": absolute}
    if 0 in x.shape or (isinstance(length, int) and length <= most_searched(x.dtype)):
        return _of_short_slices(x=x, k=k, **parameters)["mask"]
    kth = quantiles(x=x, q=k, axes=axes, **kth_options(largest, absolute))["values"]
    return _by_threshold(x=x, threshold=kth.squeeze(-1), k=k, **parameters)["mask"]


def _check_one_for_each_slice(k: Array, x: Array, axes: tuple[int, ...]) -> None:
    kept = [None if axis - x.ndim in axes else n for axis, n in enumerate(x.shape)]
    slices = tuple(n for n in kept if n is not None)
    wanted = kept if k.ndim == x.ndim else slices
    pairs = zip(reversed(k.shape), reversed(wanted), strict=False)
    if k.ndim > len(wanted) or any(own not in (1, extent) for own, extent in pairs):
        raise ValueError(
            f"k must be a scalar, or broadcast to the shape {slices} of x's slices, but has shape "
            f"{k.shape}"
        )


def top_k_mask(
    x: ArrayLike, k: ArrayLike, *, axis: Axis = None, largest: bool = True, absolute: bool = False
) -> jax.Array:
    """Marks exactly k elements of each slice: those that `top_k` lists.

    Args:
      x: an array of floats, integers or bools, with any shape and sharding.
      k: an integer from 0 to a slice's length. It may also be traced, or an array with one for each
        slice, and is then clamped to that range.
      axis: the dimensions to choose along. None means all. Ties go by row-major order.
      largest: if False, it marks the k smallest.
      absolute: whether to compare magnitudes.

    Returns:
      A bool array with x's shape and sharding.
    """
    x = as_array("x", x, WITH_BOOL)
    axes = as_axes(axis, x.ndim)
    counts = as_k(k, math.prod(x.shape[own] for own in axes), "x" if axis is None else "a slice")
    if not isinstance(counts, HostWords):
        _check_one_for_each_slice(counts, x, axes)
    flags = as_flag("largest", largest), as_flag("absolute", absolute)
    mask: jax.Array = _top_k_mask(x, counts, axes, *flags)
    return mask
