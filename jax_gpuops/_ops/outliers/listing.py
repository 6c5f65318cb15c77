"""The primitive that lists outliers in row-major order, and the merging of its shards' lists."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.call import Call
from jax_gpuops._core.indexing import per_batch_element, take, unraveled
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.cuts import are_few, candidates
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


def _progress_bytes(call: Call) -> Any:
    """Each CUDA block publishes its count in a word of its own."""
    spans = call.slice_length // _native.constants["shortest_select_span"] + 2
    return 8 * call.slice_count * spans


# `axes` are all but the mapped dimensions.
_SIGNATURE = Signature(
    predicate.OPERANDS,
    [
        Result("count", "count_dtype", reduced=True),
        Result(
            "indices",
            "index_dtype",
            ("size",),
            reduced=True,
            count=lambda call: 1 if call["flat"] else len(call.axes),
        ),
        Result("values", "T", ("size",), reduced=True, when="with_values"),
    ],
    {
        "axes": tuple,
        "size": int,
        "count_dtype": np.dtype,
        "index_dtype": np.dtype,
        "flat": bool,
        "with_values": bool,
        **predicate.PARAMETERS,
    },
    workspace=_progress_bytes,
    skips_padding=True,
)


def _merge_shards(shard: Shard, *, size: int, flat: bool, **arguments: Any) -> Arrays:
    """Each shard lists its own first `size`, among which are the first of all."""
    call = shard.call
    listed = min(size, math.prod(shard.shape[axis] for axis in call.axes))
    # A position in the whole array may need more bits than its index along each dimension.
    if call.slice_length > np.iinfo(np.int32).max:
        arguments["index_dtype"] = np.int64
    own = select_op(**arguments | shard.padding, size=listed, flat=True)
    # As integers, the values pass through XLA unchanged.
    lists = [_positions(shard, own["indices"][0], own["count"])]
    lists += [own["values"].view(unsigned(call["T"]))] if call["with_values"] else []
    keys = lists[0].view(unsigned(lists[0].dtype))
    positions, *values = candidates(shard, keys, lists, min(size, listed * shard.group_size))
    if are_few(shard, listed):
        # XLA's sort needs no copy.
        positions, *values = jax.lax.sort([positions, *values], is_stable=False)
    else:
        positions, values, _ = local.sort(positions, values)

    def first(array: jax.Array, unused: int) -> jax.Array:
        growth = [(0, 0, 0)] * (array.ndim - 1) + [(0, size - array.shape[-1], 0)]
        return jax.lax.pad(array, np.array(unused, array.dtype), growth)

    positions = first(positions, call.slice_length)
    extents = [call.slice_length] if flat else [call.loop[axis] for axis in call.axes]
    indices = [
        jnp.where(positions < call.slice_length, index, extent * call["with_values"])
        for index, extent in zip(unraveled(positions, extents), extents, strict=True)
    ]
    results = {
        "count": shard.sum(own["count"]),
        "indices": [index.astype(call["index_dtype"]) for index in indices],
    }
    return results | ({"values": first(values[0], 0).view(call["T"])} if values else {})


def _positions(shard: Shard, flat_indices: jax.Array, count: jax.Array) -> jax.Array:
    """Turns indices into the shard into ones into the whole array. Unused slots sort last."""
    call, dtype = shard.call, flat_indices.dtype
    positions = shard.in_whole_slice(flat_indices, [shard.shape[axis] for axis in call.axes])
    slots = jax.lax.broadcasted_iota(dtype, positions.shape, positions.ndim - 1)
    return jnp.where(slots < count[..., None], positions, call.slice_length)


def _picked(x: jax.Array, *indices: jax.Array) -> Any:
    return take(x, indices, mode="fill", fill_value=0)


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    """Only the values are floats, and they move with x alone."""
    results = select_op(**primals, **parameters)
    tangent, indices = tangents["x"], results["indices"]
    if tangent is None or tangent.size == 0:
        return results, {}
    maps = tangent.ndim - len(indices)
    return results, {"values": per_batch_element(_picked, maps, tangent, *indices)}


select_op: Op = Op("notnear_select", _SIGNATURE, _merge_shards)
select_op.define_jvp(_jvp)


def true_positions(flags: jax.Array, size: Any, dtype: Any) -> tuple[jax.Array, jax.Array]:
    """Of the first `size` in each row, and how many the row has."""
    zero = jnp.zeros((), np.uint8)
    found = select_op(
        x=flags.astype(np.uint8),
        **predicate.bounds(zero, zero, flags.ndim),
        axes=(-1,),
        size=size,
        count_dtype=dtype,
        index_dtype=dtype,
        flat=True,
        with_values=False,
        flag_nan=True,
    )
    return found["indices"][0].squeeze(-2), found["count"]
