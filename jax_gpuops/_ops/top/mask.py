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
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.scalars import HostWords, floats_operand
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order import quantile_op
from jax_gpuops._ops.order.distributed import has_short_parts, part_bytes
from jax_gpuops._ops.order.statistics import Axis, with_rank
from jax_gpuops._ops.top.levels import most_searched
from jax_gpuops._ops.top.quota import own_quota
from jax_gpuops._ops.top.threshold import Tally, as_count
from jax_gpuops._ops.top.top_k import check_k
from jax_gpuops._sharding.exchange import on_whole_slices
from jax_gpuops._sharding.shard import Shard

K = Operand("k", core=(1, "k_words"))
_SIGNATURE = Signature(
    [Operand("x", "T"), K],
    [Result("mask", bool)],
    {"axes": tuple, "largest": bool, "absolute": bool},
)
# A CPU thread chooses within a whole slice, which pays if each has some and they fit in its cache.
_FEWEST_CPU_SLICES = 16
_LONGEST_CPU_SLICE = 2**20

_kernel = Op("top_k_flags", _SIGNATURE)


def _by_threshold(
    shard: Shard | None, *, x: jax.Array, k: Any, axes: Any, **ranking: bool
) -> Arrays:
    search = {"x": x, "axes": axes, **quantile_op.kth_options(**ranking)}
    if shard:
        # The devices must agree on when to stop, in the slices that are padding too.
        search["q"] = k = shard.without_padding(k, "k")
        effort, length = quantile_op.effort(1, x.dtype.itemsize), shard.call.slice_length
        kth = quantile_op.steps.run(shard, search, effort, length, part_bytes(shard))
    else:
        kth = quantile_op.quantiles(**search, q=k)
    flags = shard.is_not_padding(shard.slice_tiling()) if shard else None
    tally = Tally(
        True,
        leaves=[x],
        wheres=[] if flags is None else [with_rank(flags.ravel(), x.ndim + 1)],
        threshold=kth["values"].squeeze(-1),
        axes=axes,
        widening="none",
        **ranking,
    )
    k = as_count(k)
    quota = own_quota(shard, [shard.slice_tiling()], tally, k) if shard else tally.quota(k)
    return {"mask": tally.masks(quota)[0]}


def _is_short(call: Call) -> bool:
    length = call.slice_length
    return 0 in call.loop or (isinstance(length, int) and length <= most_searched(call["T"]))


def _on_one_device(call: Call, *, x: jax.Array, k: jax.Array, **parameters: Any) -> Any:
    def by_kernel(x: jax.Array, k: jax.Array) -> Arrays:
        return _kernel(x=x, k=k, **parameters)

    def by_threshold(x: jax.Array, k: jax.Array) -> Arrays:
        return _by_threshold(None, x=x, k=k, **parameters)

    if _is_short(call):
        return by_kernel(x, k)
    count, length = call.slice_count, call.slice_length
    if (
        isinstance(count * length, int)
        and count >= _FEWEST_CPU_SLICES
        and length <= _LONGEST_CPU_SLICE
    ):
        return jax.lax.platform_dependent(x, k, cpu=by_kernel, default=by_threshold)
    return by_threshold(x, k)


def _on_shard(shard: Shard, **arguments: Any) -> Arrays:
    if _is_short(shard.call) or has_short_parts(shard):
        return on_whole_slices(shard, _mask, **arguments)
    return _by_threshold(shard, **arguments)


_mask: Op = Op("top_k_mask", _SIGNATURE, _on_shard)
_mask.define_program(lambda call: functools.partial(_on_one_device, call))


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
    x = x.astype(np.uint8) if x.dtype == bool else x
    if not isinstance(k, HostWords) and k.ndim < x.ndim:
        k = jax.lax.expand_dims(with_rank(k, x.ndim - len(axes)), axes)
    return _mask(x=x, k=k_operand(k, x.ndim), axes=axes, largest=largest, absolute=absolute)["mask"]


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
