"""Takes elements by their index in a slice, as a linear op that never gathers a sharded array."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops._core.indexing import raveled, unraveled
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.exchange import as_bits
from jax_gpuops._sharding.shard import Shard


def picked(x: jax.Array, indices: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """The axes must be neighbours. An index beyond the end gives 0."""
    merged = range(x.ndim + axes[0], x.ndim + axes[-1] + 1)
    along = jnp.moveaxis(indices.squeeze(tuple(merged)), -1, merged.start)
    flat = jax.lax.collapse(x, merged.start, merged.stop)
    taken = jnp.take_along_axis(flat, along, merged.start, mode="fill", fill_value=0)
    return jax.lax.expand_dims(jnp.moveaxis(taken, merged.start, -1), merged)


def _local(shard: Shard | None, indices: jax.Array) -> jax.Array:
    """Turns indices into a whole slice into ones into this shard, or beyond its end."""
    if shard is None:
        return indices
    axes, is_own, local = shard.call.axes, True, []
    for axis, index in zip(
        axes, unraveled(indices, [shard.call.loop[a] for a in axes]), strict=True
    ):
        local.append(index - shard.offset(axis).astype(index.dtype))
        is_own &= (local[-1] >= 0) & (local[-1] < shard.shape[axis])
    extents, is_own = [shard.shape[a] for a in axes], is_own & (indices < shard.call.slice_length)
    return jnp.where(is_own, raveled(local, extents), math.prod(extents))


def _pick(shard: Shard | None, *, like: Any, indices: Any, moves: Any, axes: Any) -> Arrays:
    def of_bits(bits: jax.Array) -> jax.Array:
        own = picked(bits, _local(shard, indices), axes)
        return shard.sum(own) if shard else own

    return {"amounts": as_bits(of_bits, moves)}


def _spread(shard: Shard | None, *, like: Any, indices: Any, amounts: Any, axes: Any) -> Arrays:
    shape = jnp.broadcast_shapes(like.shape, indices.shape[:-1], amounts.shape[:-1])
    forward = functools.partial(picked, indices=_local(shard, indices), axes=axes)
    moves = jax.ShapeDtypeStruct(shape, amounts.dtype)
    amounts = jnp.broadcast_to(amounts, jax.eval_shape(forward, moves).shape)
    return {"moves": jax.linear_transpose(forward, moves)(amounts)[0]}


# Only the shape and the sharding of `like` matter.
_PLACES = Operand("like"), Operand("indices", core=("k",))

pick = Op(
    "top_k_pick",
    Signature(
        [*_PLACES, Operand("moves", "R")],
        [Result("amounts", "R", ("k",), reduced=True)],
        {"axes": tuple},
    ),
    _pick,
)
_spread_op = Op(
    "top_k_spread",
    Signature([*_PLACES, Operand("amounts", "R", ("k",))], [Result("moves", "R")], {"axes": tuple}),
    _spread,
)
pick.define_program(lambda call: functools.partial(_pick, None))
_spread_op.define_program(lambda call: functools.partial(_spread, None))
pick.define_linear(lambda **arguments: _spread_op(**arguments))
_spread_op.define_linear(lambda **arguments: pick(**arguments))
