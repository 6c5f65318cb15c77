"""Marks the most likely elements that make up a share of the total (ffi/ops/top/nucleus.h)."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import FLOAT_DTYPES, as_axes, limits, unsigned
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import as_data, with_rank
from jax_gpuops._core.isolation import are_known, evaluate_now
from jax_gpuops._core.scalars import as_floats
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.keys import filled
from jax_gpuops._ops.order.statistics import Axis, as_rows
from jax_gpuops._ops.order.weights import faults
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.top.amount import as_words, for_each_slice, k_operand
from jax_gpuops._ops.top.mask import mask_op, tally_of
from jax_gpuops._ops.top.quota import own_quota
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.exchange import as_bits, is_cheaper_to_trade, on_whole_slices
from jax_gpuops._sharding.shard import Shard

# One thread goes through a sorted slice, so longer ones pay only if there are many.
_LONGEST_SORTED = 4096
_P = Operand("p", core=(1, "p_words"))
_STATE = Operand("state", np.uint64, (3,), optional=True)
_LEVEL = {"axes": tuple, "shift": int, "bits": int}


def _cells(dtype: Any, bits: int) -> int:
    return (2 if dtype.itemsize == 8 else 1) << bits


_size = Op(
    "top_p_size",
    Signature([Operand("x"), _P], [Result("k", np.uint32, (1, 1), reduced=True)], {"axes": tuple}),
)
# It takes p only so that a map over p has cells for each.
_weigh = Op(
    "top_p_weigh",
    Signature(
        [Operand("x", "T"), _P, _STATE],
        [Result("cells", np.uint64, (lambda call: _cells(call["T"], call["bits"]),), reduced=True)],
        _LEVEL | {"goes_back": bool},
    ),
)
_narrow = Op(
    "top_p_narrow",
    Signature(
        [Operand("cells", np.uint64, ("cell_count",)), _P, _STATE],
        [
            Result("next", np.uint64, (3,)),
            Result("threshold", "dtype"),
            Result("quota", "count_dtype", (1,)),
        ],
        _LEVEL | {"dtype": np.dtype, "count_dtype": np.dtype},
    ),
)


def _levels(dtype: Any, length: Any) -> list[dict[str, int]]:
    """A slice's cells take no more memory than its elements would in 32 bits."""
    left, most = 8 * dtype.itemsize - 1, int(_native.constants["most_nucleus_bits"])
    if isinstance(length, int):
        most = min(most, max(length.bit_length() - 2, limits(dtype).nexp, 8))
    levels: list[dict[str, int]] = []
    while left:
        bits = min(left, most) if not levels else -(-left // -(-left // most))
        left -= bits
        levels.append({"shift": left, "bits": bits})
    return levels


def _is_short(call: Call) -> bool:
    length, bits = call.slice_length, max(limits(call["T"]).nexp, 8)
    if not isinstance(length * call.slice_count, int):
        return False
    return bool(length <= max(2 * _cells(call["T"], bits), min(call.slice_count, _LONGEST_SORTED)))


def _by_sorting(x: jax.Array, p: jax.Array, axes: Any) -> Arrays:
    rows = local.sort(as_bits(as_rows, x, x.shape, axes), descending=True).x
    squeezed = [x.ndim + axis for axis in axes]
    k = _size(x=rows, p=jnp.expand_dims(p.squeeze(squeezed), -3), axes=(-1,))["k"]
    k = jax.lax.expand_dims(k.squeeze(-3), squeezed)
    return mask_op(x=x, k=k, most=0, axes=axes, largest=True, absolute=False)


def _by_levels(shard: Shard | None, x: jax.Array, p: jax.Array, axes: Any) -> Arrays:
    squeezed = [x.ndim + axis for axis in axes]
    bits = x.view(unsigned(x.dtype))
    rows = as_rows(shard.without_padding(bits, "x") if shard else bits, x.shape, axes).view(x.dtype)
    p = jnp.expand_dims(p.squeeze(squeezed), -3)
    found: Arrays = {"next": None}
    for turn, level in enumerate(_levels(x.dtype, rows.shape[-1])):
        given = level | {"p": p, "state": found["next"], "axes": (-1,)}
        cells = _weigh(x=rows, goes_back=turn % 2 == 1, **given)["cells"]
        cells = shard.sum(cells) if shard else cells
        found = _narrow(cells=cells, **given, dtype=x.dtype, count_dtype=jnp.result_type(int))
    threshold = jax.lax.expand_dims(found["threshold"].squeeze(-1), squeezed)
    quota = jax.lax.expand_dims(found["quota"].squeeze(-2), squeezed)
    tally = tally_of(shard, x, threshold, axes, largest=True, absolute=False)
    if shard:
        k = quota + shard.sum(tally.above_before[..., -1:])
        quota = own_quota(shard, [shard.slice_tiling()], tally, k)
    return {"mask": tally.masks(quota)[0]}


def _on_one_device(call: Call, **arguments: Any) -> Arrays:
    if 0 in call.loop:
        return {"mask": jnp.zeros(call.loop, bool)}
    return _by_sorting(**arguments) if _is_short(call) else _by_levels(None, **arguments)


def _on_shard(shard: Shard, **arguments: Any) -> Arrays:
    call = shard.call
    levels = _levels(call["T"], math.prod(shard.shape[axis] for axis in call.axes))
    crossing = 8 * shard.slice_count * sum(_cells(call["T"], own["bits"]) for own in levels)
    if _is_short(call) or is_cheaper_to_trade(shard, crossing):
        return on_whole_slices(shard, _nucleus, **arguments)
    return _by_levels(shard, **arguments)


_nucleus: Op = Op(
    "top_p_mask",
    Signature([Operand("x", "T"), _P], [Result("mask", bool)], {"axes": tuple}),
    _on_shard,
)
_nucleus.define_program(lambda call: functools.partial(_on_one_device, call))


@dispatch.jit(3, 4)
def _top_p_mask(x: jax.Array, where: Any, p: Any, axes: tuple[int, ...], dtype: Any) -> Any:
    x = x.astype(dtype)
    if where is not None:
        x = filled(x, with_rank(where, x.ndim), np.array(-1, dtype))
    return _nucleus(x=x, p=k_operand(p, x.ndim), axes=axes)["mask"]


def top_p_mask(
    probabilities: ArrayLike, p: ArrayLike, *, axis: Axis = -1, where: ArrayLike | None = None
) -> jax.Array:
    """Marks the fewest most likely elements whose sum reaches p of their slice's total.

    That is always at least one, and ties go to the lower index. No sum is rounded, so every
    sharding and back end gives the same mask.

    Args:
      probabilities: an array of floats or counts, with any shape and sharding. They need not add up
        to 1. If any is negative or not finite, known ones raise. Of traced ones, a negative one is
        never marked, and NaN is the most likely.
      p: from 0 to 1, or an array with one for each slice. A traced one is clamped to that range.
      axis: the dimensions to choose along, or None for all.
      where: true for the elements that may be chosen, and that count in the total.

    Returns:
      A bool array with the probabilities' shape and sharding.

    Example:
      >>> print(jax_gpuops.top_p_mask([0.25, 0.5, 0.25], 0.75))
      [ True  True False]
    """
    x, where, _ = as_data("probabilities", probabilities, where)
    axes, p = as_axes(axis, x.ndim), as_floats("p", p)
    if are_known(p) and not ((p >= 0) & (p <= 1)).all():
        raise ValueError(f"p must lie between 0 and 1, but is {p}")
    if are_known(x, where) and evaluate_now(faults, x, where, None, axes=(), rank=x.ndim)[0]:
        raise ValueError("probabilities must be finite and not negative; apply softmax to logits")
    counted = np.dtype(np.float32 if x.dtype.itemsize < 4 else np.float64)
    dtype = x.dtype if x.dtype in FLOAT_DTYPES else counted
    mask: jax.Array = _top_p_mask(x, where, as_words(for_each_slice("p", p, x, axes)), axes, dtype)
    return mask
