"""The op that reduces by segment, and the one that takes from a table. Each transposes the other.

Their loop has any batch dimensions, then one for the segments, then the ids' own, and then the
features. An operand with the segments' numbers spans the second. So the segments shard like any
other dimension, and a shard knows which it has. It is called `table_rows` where they belong to a
table that must stay where it is, and `segments` where rather the data should.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.segment import stages
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding import exchange
from jax_gpuops._sharding.shard import Shard

MOST_SEGMENTS = 2**31 - 1
_IDS = (
    Operand("ids"),
    Operand("segments", np.int32, optional=True),
    Operand("table_rows", np.int32, optional=True, stays=True),
)


def numbers(count: Any, axis: int, like: Any, entry: Any = None) -> jax.Array:
    """That operand, with the rank and the mesh of `like`. `entry` has its Explicit mesh axes."""
    shape = [count if i == axis else 1 for i in range(like.ndim)]
    # XLA would give each use of a constant its own sharding, and a gradient not its table's.
    whole: jax.Array = jax.lax.optimization_barrier(jax.lax.broadcasted_iota(np.int32, shape, axis))
    if not entry:
        return whole
    spec = jax.P(*[None] * axis, entry)
    sharded: jax.Array = jax.reshard(whole, jax.typeof(like).sharding.update(spec=spec))
    return sharded


def _ids_of(arrays: Arrays) -> Arrays:
    return {own.name: arrays[own.name] for own in _IDS if arrays.get(own.name) is not None}


def _numbers_in(arrays: Arrays) -> Any:
    return arrays["segments"] if arrays.get("segments") is not None else arrays["table_rows"]


def _own_ids(arrays: Arrays) -> Any:
    """Counted from this device's first segment. Unsigned, those of no segment are too high."""
    first = jax.lax.index_in_dim(_numbers_in(arrays).ravel(), 0, keepdims=False)
    return arrays["ids"].astype(np.uint32) - first.astype(np.uint32)


def _reduce_on_device(
    shard: Shard | None,
    axes: tuple[int, ...],
    segment_axis: int,
    segment_count: Any,
    reduction: str,
    dtype: np.dtype[Any],
    **arrays: Any,
) -> Arrays:
    """Makes a matrix of the data, in which each member of the batch has segments of its own."""
    loop = jnp.broadcast_shapes(*(each.shape for each in arrays.values()))
    rank, count = len(loop), loop[segment_axis]
    rows = [rank + axis for axis in axes]
    kept = tuple(1 if axis in rows else n for axis, n in enumerate(loop))
    if 0 in kept:
        return {"result": jnp.zeros(kept, dtype)}
    batch = [axis for axis in range(rank + segment_axis) if axis not in rows]
    features = [axis for axis in range(rank + segment_axis + 1, rank) if axis not in rows]
    members, length = (math.prod(loop[axis] for axis in own) for own in (batch, rows))

    def lined_up(array: Any, *parts: list[int]) -> Any:
        spanned = [axis for part in parts for axis in part]
        whole = jnp.broadcast_to(array, [n if i in spanned else 1 for i, n in enumerate(loop)])
        moved = jnp.moveaxis(whole, spanned, range(len(spanned)))
        return moved.reshape([math.prod(loop[axis] for axis in part) for part in parts])

    ids = lined_up(arrays["ids"] if count == segment_count else _own_ids(arrays), batch, rows)
    if members != 1:
        if isinstance(members * count, int) and members * count > MOST_SEGMENTS:
            raise ValueError(f"a batch of {members} has more than {MOST_SEGMENTS} segments in all")
        ids, end = ids.astype(np.uint32), jnp.asarray(count, np.uint32)
        starts = end * jax.lax.broadcasted_iota(np.uint32, ids.shape, 0)
        ids = jnp.where(ids < end, starts + ids, np.uint32(MOST_SEGMENTS))
    if (counts := arrays.get("counts")) is not None:
        counted = features * any(counts.shape[axis] != 1 for axis in features)
        counts = lined_up(counts, [*batch, rank + segment_axis], counted)
    result = stages.reduce_rows(
        exchange.as_bits(lined_up, arrays["data"], batch + rows, features),
        ids.reshape(members * length),
        members * count,
        shard,
        counts=counts,
        reduction=reduction,
        dtype=dtype,
    )
    return {"result": result.reshape(kept)}


def _reduce_on_shard(shard: Shard, ids: Any, **others: Any) -> Arrays:
    if shard.padding:
        ids = shard.without_padding(ids.astype(np.uint32), "ids", 2**32 - 1)
    return _reduce_on_device(shard, ids=ids, **others)


def _take_on_device(table: Any, axes: tuple[int], index_rank: int, **arrays: Any) -> Arrays:
    """An id that names no row of this device's gives zeros."""
    (axis,), loop = axes, jnp.broadcast_shapes(table.shape, *(a.shape for a in arrays.values()))
    shape = [1 if i == axis % len(loop) else n for i, n in enumerate(loop)]
    if 0 in loop:
        return {"taken": jnp.zeros(shape, table.dtype)}
    ids = arrays["ids"].astype(np.uint32)
    whole = jnp.broadcast_to(table, [*table.shape[:axis], loop[axis], *table.shape[axis:][1:]])
    has_row = ids < jnp.asarray(loop[axis], np.uint32)

    def take(bits: jax.Array) -> jax.Array:
        # Before JAX 0.12, the mode "fill" takes a high unsigned id for a negative one.
        rows = jnp.take_along_axis(bits, ids * has_row, axis, mode="promise_in_bounds")
        return jnp.where(has_row, rows, jnp.zeros_like(rows))

    return {"taken": jnp.broadcast_to(exchange.as_bits(take, whole), shape)}


def _take_on_shard(shard: Shard, table: Any, **others: Any) -> Arrays:
    def take(bits: jax.Array) -> jax.Array:
        # All devices but one add zeros.
        own = others | {"ids": _own_ids(others)}
        return shard.sum(_take_on_device(shard.without_padding(bits, "table"), **own)["taken"])

    return {"taken": exchange.as_bits(take, table)}


# With `counts`, a sum of floats is divided by those before it is rounded.
reduce = Op(
    "segment_reduce",
    Signature(
        [Operand("data"), *_IDS, Operand("counts", np.uint32, optional=True)],
        [Result("result", "dtype", reduced=True)],
        {
            "axes": tuple,
            "segment_axis": int,
            "segment_count": int,
            "reduction": stages.REDUCTIONS,
            "dtype": np.dtype,
        },
    ),
    _reduce_on_shard,
)
reduce.define_program(lambda call: functools.partial(_reduce_on_device, None))

# `axes` has the segments' alone, and `index_rank` dimensions after that are the ids'.
take = Op(
    "take",
    Signature(
        [Operand("table", "T", stays=True), *_IDS],
        [Result("taken", "T", reduced=True)],
        {"axes": tuple, "index_rank": int},
    ),
    _take_on_shard,
)
take.define_program(lambda call: _take_on_device)


def count(flags: Any, arrays: Arrays, **parameters: Any) -> Any:
    """How many elements of each segment have a flag."""
    summed = parameters | {"reduction": "sum", "dtype": np.uint32}
    return reduce(data=flags.astype(np.uint8), **_ids_of(arrays), **summed)["result"]


def _taken(table: Any, arrays: Arrays, parameters: Arrays) -> Any:
    axis = parameters["segment_axis"]
    index_rank = sum(own > axis for own in parameters["axes"])
    return take(table=table, **_ids_of(arrays), axes=[axis], index_rank=index_rank)["taken"]


def _reduce_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    results, tangent = reduce(**primals, **parameters), tangents["data"]
    if parameters["reduction"] == "sum":
        return results, reduce(**primals | {"data": tangent}, **parameters)
    # An extreme moves as the mean of the elements that attain it.
    attains = primals["data"] == _taken(results["result"], primals, parameters)
    ties = jnp.maximum(count(attains, primals, **parameters), 1)
    moving = {"data": jnp.where(attains, tangent, jnp.zeros_like(tangent)), "counts": ties}
    return results, reduce(**primals | moving, **parameters | {"reduction": "sum"})


def _reduce_transposed(call: Call, result: Any, counts: Any = None, **arrays: Any) -> Arrays:
    (data,) = call.buffers("data")
    if counts is not None:
        wide = wide_float(result.dtype)
        result = result.astype(wide) / counts.astype(wide)
    return {"data": _taken(result.astype(data.dtype), arrays, dict(call.parameters))}


def _take_transposed(call: Call, taken: Any, **arrays: Any) -> Arrays:
    (table,), (axis,), rank = call.buffers("table"), call["axes"], len(call.loop)
    # The members of a batch that share the table are rows too.
    shared = [i - rank for i in range(rank + axis) if not table.spans(i) and call.loop[i] != 1]
    summed = reduce(
        data=taken,
        **_ids_of(arrays),
        axes=[*shared, *range(axis + 1, axis + 1 + call["index_rank"])],
        segment_axis=axis,
        segment_count=call.loop[axis],
        reduction="sum",
        dtype=table.dtype,
    )
    return {"table": summed["result"]}


def _take_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    moved = primals | {"table": tangents["table"]}
    return take(**primals, **parameters), take(**moved, **parameters)


reduce.define_jvp(_reduce_jvp)
reduce.define_transpose(_reduce_transposed)
take.define_jvp(_take_jvp)
take.define_transpose(_take_transposed)
