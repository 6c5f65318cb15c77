"""The top k of slices that are split between devices: the best of each device's best."""

import math
from collections.abc import Callable
from typing import Any

import jax

from jax_gpuops._ops.order.keys import filled, sort_keys, worst_bits
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.cuts import are_few, candidates
from jax_gpuops._ops.sort.line import Line
from jax_gpuops._primitives.op import Arrays
from jax_gpuops._sharding.exchange import is_cheaper_to_trade, joined, on_whole_slices
from jax_gpuops._sharding.shard import Shard


def _best(op: Any, values: jax.Array, positions: jax.Array, k: int, options: Any) -> Arrays:
    best = op(x=values, k=k, axes=(-1,), **options)
    indices = local.take(positions, best["indices"].squeeze(-2))
    return {"values": best["values"].squeeze(-2), "indices": indices}


def _of_uneven(op: Any, line: Line, x: jax.Array, k: int, options: Any) -> Any:
    """Padding comes last, and so loses even to the worst."""
    worst, positions = worst_bits(x.dtype, options["largest"], options["absolute"]), line.tile[0]
    own = op(x=filled(line.packed(x), positions < line.length, worst), k=k, axes=(-1,), **options)
    lists = own["values"], positions[own["indices"]].astype(options["index_dtype"])
    return [line.as_result(each.squeeze(-2)) for each in lists]


def _of_many(op: Any, line: Line, x: jax.Array, k: int, options: Any) -> Arrays:
    """Only the candidates that win cross."""
    ranking = options["largest"], options["absolute"]
    rows = line.padded(line.of(x), worst_bits(x.dtype, *ranking))
    own = op(x=rows, k=min(k, line.part), axes=(-1,), **options)
    values, indices = (own[name].squeeze(-2) for name in ("values", "indices"))
    lists = values, indices + line.offset.astype(indices.dtype)
    values, positions = candidates(line.shard, sort_keys(values, *ranking), lists, k)
    best = _best(op, values, positions, k, options)
    return {name: line.as_result(own) for name, own in best.items()}


def top_k_of_shards(
    op: Callable[..., Arrays], shard: Shard, *, x: jax.Array, k: int, axes: Any, **options: Any
) -> Arrays:
    call, dtype = shard.call, options["index_dtype"]
    extents = [shard.shape[axis] for axis in call.axes]
    own_k = min(k, math.prod(extents))
    # Either way the results cross too, which are as large as one device's candidates.
    crossing = own_k * (shard.group_size - 1) * (x.dtype.itemsize + dtype.itemsize)
    if 2 * k >= call.slice_length or is_cheaper_to_trade(shard, shard.slice_count * crossing):
        return on_whole_slices(shard, op, x=x, k=k, axes=axes, **options)
    if not are_few(shard, own_k):
        return _of_many(op, Line(shard), x, k, options)
    if shard.padding:
        values, positions = _of_uneven(op, Line(shard), x, own_k, options)
    else:
        own = op(x=x, k=own_k, axes=axes, **options)
        values, positions = own["values"], shard.in_whole_slice(own["indices"], extents)
    values, positions = joined(shard, values), joined(shard, positions)
    # Ties go to the earlier candidate. Those of one shard are in order, but shards may interleave.
    if shard.interleaves:
        positions, (values,), _ = local.sort(positions, [values])
    return _best(op, values, positions, k, options)
