"""Marks the k largest or smallest elements of each slice."""

import functools
import math
from types import EllipsisType
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import WITH_BOOL, as_axes, as_flag
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import as_flags, both, read, with_rank
from jax_gpuops._core.isolation import are_known
from jax_gpuops._core.scalars import HostWords
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order import quantile_op
from jax_gpuops._ops.order.distributed import part_bytes, should_trade
from jax_gpuops._ops.order.statistics import Axis
from jax_gpuops._ops.top import levels
from jax_gpuops._ops.top.amount import K, as_amount, for_each_slice, k_operand, read_amount
from jax_gpuops._ops.top.quota import own_quota
from jax_gpuops._ops.top.scores import count_included, scores_of
from jax_gpuops._ops.top.threshold import Tally, as_count
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.exchange import on_whole_slices
from jax_gpuops._sharding.shard import Shard

_SIGNATURE = Signature(
    [Operand("x", "T"), K],
    [Result("mask", bool)],
    # `most` is the largest k, or 0 if that is not known.
    {"axes": tuple, "most": int, "largest": bool, "absolute": bool},
)
# A CPU thread chooses within a whole slice, which pays if each has some and they fit in its cache.
_FEWEST_CPU_SLICES = 16
_LONGEST_CPU_SLICE = 2**20

_kernel = Op("top_k_flags", levels.with_plan(_SIGNATURE))


def tally_of(
    shard: Shard | None, x: jax.Array, threshold: Any, axes: Any, **ranking: bool
) -> Tally:
    flags = shard.is_not_padding(shard.slice_tiling()) if shard else None
    wheres = [] if flags is None else [with_rank(flags.ravel(), x.ndim + 1)]
    options = {"threshold": threshold, "axes": axes, "widening": "none", **ranking}
    return Tally(True, leaves=[x], wheres=wheres, **options)


def _by_threshold(
    shard: Shard | None, *, x: jax.Array, k: Any, axes: Any, most: int, **ranking: bool
) -> Arrays:
    search = {"x": x, "axes": axes, **quantile_op.kth_options(x.dtype, **ranking)}
    if shard:
        # The devices must agree on when to stop, in the slices that are padding too.
        search["q"] = k = shard.without_padding(k, "k")
        effort, length = quantile_op.effort(1, x.dtype.itemsize), shard.call.slice_length
        kth = quantile_op.steps.run(shard, search, effort, length, part_bytes(shard))
    else:
        kth = quantile_op.quantiles(**search, q=k)
    tally, k = tally_of(shard, x, kth["values"].squeeze(-1), axes, **ranking), as_count(k)
    quota = own_quota(shard, [shard.slice_tiling()], tally, k) if shard else tally.quota(k)
    return {"mask": tally.masks(quota)[0]}


def _is_short(call: Call) -> bool:
    length = call.slice_length
    return 0 in call.loop or (isinstance(length, int) and length <= levels.most_searched(call["T"]))


def _on_one_device(call: Call, *, x: jax.Array, k: jax.Array, **parameters: Any) -> Any:
    plan = levels.for_mask(call)

    def by_kernel(x: jax.Array, k: jax.Array) -> Arrays:
        return _kernel(x=x, k=k, **parameters, **(plan or levels.Plan())._asdict())

    def by_threshold(x: jax.Array, k: jax.Array) -> Arrays:
        return _by_threshold(None, x=x, k=k, **parameters)

    if plan is not None or 0 in call.loop:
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
    if _is_short(shard.call) or should_trade(
        shard, quantile_op.effort(1, shard.call["T"].itemsize)
    ):
        return on_whole_slices(shard, mask_op, **arguments)
    return _by_threshold(shard, **arguments)


mask_op: Op = Op("top_k_mask", _SIGNATURE, _on_shard)
mask_op.define_program(lambda call: functools.partial(_on_one_device, call))


@dispatch.jit(3, 4, 5, 6)
def _top_k_mask(
    x: jax.Array,
    where: Any,
    k: Any,
    most: int,
    axes: tuple[int, ...],
    largest: bool,
    absolute: bool,
) -> Any:
    x, marked = x.astype(np.uint8) if x.dtype == bool else x, {"most": most, "axes": axes}
    if where is None:
        k = k_operand(k, x.ndim)
        return mask_op(x=x, k=k, largest=largest, absolute=absolute, **marked)["mask"]
    (scores,) = scores_of([x], [where], largest, absolute)
    k = k_operand(k, x.ndim, count_included([scores], axes))
    return mask_op(x=scores, k=k, largest=True, absolute=False, **marked)["mask"] & (scores > 0)


def top_k_mask(
    x: ArrayLike,
    k: ArrayLike | None = None,
    *,
    fraction: ArrayLike | None = None,
    axis: Axis | EllipsisType = ...,
    largest: bool = True,
    absolute: bool = False,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Marks exactly k elements of each slice: those that `top_k` lists.

    Args:
      x: an array of floats, integers or bools, with any shape and sharding. It may be masked.
      k: an integer from 0 to a slice's length, or an array with one for each slice. A traced one
        is clamped to that range.
      fraction: in k's place, a share of the length from 0 to 1. k is `round(fraction * length)`.
      axis: the dimensions to choose along, or None for all. Ties go by row-major order. It is
        required if x has more than one dimension.
      largest: if False, it marks the k smallest.
      absolute: whether to compare magnitudes.
      where: true for the elements that may be chosen, of which a fraction is then a share. If
        they are fewer than k, all of them are marked.

    Returns:
      A bool array with x's shape and sharding.

    Example:
      >>> print(jax_gpuops.top_k_mask([[9, 8, 1], [3, 2, 4]], 2, axis=-1))
      [[ True  True False]
       [ True False  True]]
    """
    x, unmasked, _ = read("x", x, WITH_BOOL)
    if axis is ... and x.ndim > 1:
        raise ValueError(
            f"axis must be given, since x has {x.ndim} dimensions: axis=-1 chooses in each row, as "
            "top_k does, and axis=None among all elements"
        )
    axes = as_axes(None if axis is ... else axis, x.ndim)
    name, value = read_amount(k, fraction)
    length = (
        math.prod(x.shape[own] for own in axes)
        if unmasked is None
        else unmasked.sum(axes, keepdims=True)
    )
    owner = "x" if len(axes) == x.ndim else "a slice"
    amount = as_amount(name, for_each_slice(name, value, x, axes), length, owner, where is not None)
    flags = as_flag("largest", largest), as_flag("absolute", absolute)
    where = unmasked if where is None else both(unmasked, as_flags("where", where, "x", x))
    # In a trace, a k on the host is a constant anyway. Elsewhere a new one must compile nothing.
    is_fixed = isinstance(amount, HostWords) and not are_known(x)
    most = int(amount.words.view(np.uint64).max(initial=0)) if is_fixed else 0
    mask: jax.Array = _top_k_mask(x, where, amount, most, axes, *flags)
    return mask
