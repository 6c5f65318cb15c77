"""The top k of slices that are split between devices: the best of each device's best."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.indexing import raveled, unraveled
from jax_gpuops._ops.order.keys import worst_bits
from jax_gpuops._primitives.op import Arrays
from jax_gpuops._sharding.exchange import is_cheaper_to_trade, on_whole_slices
from jax_gpuops._sharding.shard import Shard


def _with_padding_last(shard: Shard, x: jax.Array, valid: list[Any], worst: Any) -> jax.Array:
    """Moves each slice's elements to its front, and makes the rest lose even to the worst."""
    axes = shard.call.axes
    flat = jax.lax.collapse(x.view(worst.dtype), axes[0], axes[-1] + 1)
    if any(shard.call.loop[axis] % shard.ways.get(axis, 1) for axis in axes[1:]):
        places = unraveled(jnp.arange(flat.shape[axes[0]]), [jnp.maximum(n, 1) for n in valid])
        sources = raveled(places, [shard.shape[axis] for axis in axes])
        flat = flat.take(sources, axes[0], mode="clip")
    is_real = jax.lax.broadcasted_iota(np.int64, flat.shape, axes[0]) < math.prod(valid)
    return jnp.where(is_real, flat, worst).reshape(x.shape).view(x.dtype)


def top_k_of_shards(
    op: Callable[..., Arrays], shard: Shard, *, x: jax.Array, k: int, axes: Any, **options: Any
) -> Arrays:
    call, dtype = shard.call, options["index_dtype"]
    valid: list[Any] = [shard.shape[axis] for axis in call.axes]
    own_k = min(k, math.prod(valid))
    # Either way the results cross too, which are as large as one device's candidates.
    candidates = own_k * (shard.group_size - 1) * (x.dtype.itemsize + dtype.itemsize)
    if own_k * shard.group_size >= call.slice_length or is_cheaper_to_trade(
        shard, shard.slice_count * candidates
    ):
        return on_whole_slices(shard, op, x=x, k=k, axes=axes, **options)
    if shard.padding:
        valid = [shard.valid_extent(axis) for axis in call.axes]
        worst = worst_bits(x.dtype, options["largest"], options["absolute"])
        x = _with_padding_last(shard, x, valid, worst)
    own = op(x=x, k=own_k, axes=axes, **options)

    positions = shard.in_whole_slice(own["indices"], [jnp.maximum(n, 1) for n in valid])
    positions = jnp.where(own["indices"] < math.prod(valid), positions, np.iinfo(dtype).max)
    # As integers, the values pass through XLA unchanged.
    lists = positions, own["values"].view(unsigned(x.dtype))
    positions, bits = (jax.lax.collapse(jnp.moveaxis(shard.gather(a), 0, -2), -2) for a in lists)
    # Ties go to the earlier candidate. Those of one shard are in order, but shards may interleave.
    if any(call.loop[axis] > 1 for axis in call.axes if axis < max(shard.ways)):
        positions, bits = jax.lax.sort_key_val(positions, bits, is_stable=False)
    best = op(x=bits.view(x.dtype), k=k, axes=(-1,), **options)
    indices = jnp.take_along_axis(positions, best["indices"].squeeze(-2), -1, mode="clip")
    return {"values": best["values"].squeeze(-2), "indices": indices}
