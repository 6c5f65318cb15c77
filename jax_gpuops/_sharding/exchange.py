"""Gives a kernel whole slices: the devices that split them trade their parts by all-to-all."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.call import Buffer
from jax_gpuops._sharding import collectives
from jax_gpuops._sharding.shard import Shard


def on_whole_slices(
    shard: Shard, op: Callable[..., dict[str, Any]], **arguments: Any
) -> dict[str, Any]:
    """Returns this shard's results of `op`. A single slice has nowhere to move, and is gathered."""
    call, exchange = shard.call, _Exchange(shard)
    results = call.flat_results(op(**exchange.operands(arguments)))
    for index in range(len(results)):
        # One after the other, so that they can share their temporaries.
        results = jax.lax.optimization_barrier(results) if index else results
        results[index] = as_bits(exchange.result, results[index], len(call.operands) + index)
    return call.named_results(results)


def best_reduced_axis(shard: Shard) -> int | None:
    """The one that the group can share out with least padding, unless the slices need no more."""
    extents = {None: shard.slice_count} | {axis: shard.shape[axis] for axis in shard.call.axes}
    return min(extents, key=lambda axis: -extents[axis] % shard.group_size / extents[axis])


def dealt_along(shard: Shard, axis: int, **arguments: Any) -> dict[str, Any]:
    """Trades parts of a reduced axis for whole core dimensions, for a kernel that skips padding."""
    rank, share = len(shard.shape), -(-shard.shape[axis] // shard.group_size)
    valid = {each: shard.valid_extent(each) for each in shard.call.axes}
    valid[axis] = jnp.clip(valid[axis] - share * shard.rank_in_group(), 0, share)
    return _Exchange(shard, [axis]).operands(arguments) | {
        "uneven_axes": tuple(each - rank for each in valid),
        "valid_extents": jax.lax.expand_dims(jnp.stack([*valid.values()]), range(rank)),
    }


def is_cheaper_to_trade(shard: Shard, other_bytes: float) -> bool:
    """Than to receive so many. With too few slices to go round, trading would gather them.

    Those are the first operand's own, to which a map over another operand adds none.
    """
    call = shard.call

    def slices(buffer: Buffer) -> int:
        kept = (axis for axis in range(len(call.loop)) if axis not in call.axes)
        return math.prod(shard.shape[axis] for axis in kept if buffer.spans(axis))

    traded = sum(
        -(-slices(own) // shard.group_size) * call.slice_length * own.dtype.itemsize
        for own in (*call.operands, *call.results)
        if all(own.loop[axis] == call.loop[axis] for axis in call.axes)
    )
    return bool(slices(call.operands[0]) >= shard.group_size and traded < other_bytes)


def as_bits(move: Callable[..., jax.Array], array: jax.Array, *arguments: Any) -> jax.Array:
    """Moves floats as integers, since XLA's own ops may flush subnormals and change NaNs."""
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return move(array, *arguments)
    bits = jax.lax.bitcast_convert_type(array, unsigned(array.dtype))
    return jax.lax.bitcast_convert_type(move(bits, *arguments), array.dtype)


def joined(shard: Shard, rows: jax.Array) -> jax.Array:
    """The group's arrays, one after the other along their last axis."""

    def join(bits: jax.Array) -> jax.Array:
        return jax.lax.collapse(jnp.moveaxis(shard.gather(bits), 0, -2), -2)

    return as_bits(join, rows) if rows.size else rows


class _Exchange:
    """Flattens some kept dimensions, the *traded* ones, and deals their slices out to the group."""

    def __init__(self, shard: Shard, traded: list[int] | None = None) -> None:
        self._shard = shard
        self._buffers = [*shard.call.operands, *shard.call.results]
        self._traded = traded or self._best_to_trade()
        self._extents = [shard.shape[axis] for axis in self._traded]
        # The traded dimensions are flattened into the last of them.
        self._flat = self._traded[-1:]
        self._share = -(-math.prod(self._extents) // shard.group_size)

    def _best_to_trade(self) -> list[int]:
        """Dimensions can be flattened together if each operand spans all of them or none."""
        call, shape = self._shard.call, self._shard.shape
        alike = collections.defaultdict(list)
        for axis, extent in enumerate(shape):
            if extent > 1 and axis not in call.axes:
                alike[tuple(each.spans(axis) for each in call.operands)].append(axis)

        def merit(axes: list[int]) -> tuple[int, int]:
            # An operand that is split, and does not span them, must be gathered.
            moving = (a for i, a in enumerate(call.operands) if a.spans(axes[0]) and self._cuts(i))
            return sum(math.prod(a.shape) for a in moving), math.prod(shape[axis] for axis in axes)

        return max(alike.values(), key=merit, default=[])

    def _cuts(self, index: int) -> dict[int, int]:
        """For each axis of the i-th buffer that the group cuts, the number of pieces."""
        pairs = zip(self._shard.split_axes(index), self._shard.group_shape, strict=True)
        return {axis: ways for axis, ways in pairs if axis is not None}

    def operands(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        call = self._shard.call
        arrays = enumerate(call.signature.flatten(arguments)[0])
        return {
            **arguments,
            **call.named_operands([as_bits(self._operand, a, i) for i, a in arrays]),
        }

    def _operand(self, array: jax.Array, index: int) -> jax.Array:
        shard, buffer, cuts = self._shard, self._buffers[index], self._cuts(index)
        if any(map(buffer.spans, self._traded)):
            outer = _split_off(array, self._traded[:-1], self._extents[:-1])
            flat = _merged(outer, self._flat * (len(self._traded) - 1))
            padded = _extended(flat, self._flat[0], self._share * shard.group_size)
            shares = _split_off(padded, self._flat, [shard.group_size])
            if not cuts:
                return self._own(shares)
            pieces = shard.all_to_all(shares)
        elif cuts:
            pieces = shard.gather(array)
        else:
            return array
        pieces = pieces.reshape(*shard.group_shape, *pieces.shape[1:])
        # Along the group's other dimensions, the pieces are replicas.
        distinct = pieces[tuple(0 if a is None else slice(None) for a in shard.split_axes(index))]
        return _resized(_merged(distinct, list(cuts)), {a: buffer.shape[a] for a in cuts})

    def result(self, array: jax.Array, index: int) -> jax.Array:
        shard, cuts = self._shard, self._cuts(index)
        if cuts:
            padded = _resized(array, {a: -(-array.shape[a] // n) * n for a, n in cuts.items()})
            distinct = _split_off(padded, list(cuts), list(cuts.values()))
            shape = distinct.shape[len(cuts) :]
            replicated = [i for i, axis in enumerate(shard.split_axes(index)) if axis is None]
            pieces = jnp.broadcast_to(
                jax.lax.expand_dims(distinct, replicated), (*shard.group_shape, *shape)
            ).reshape(shard.group_size, *shape)
            if not self._traded:
                return self._own(pieces)
            shares = shard.all_to_all(pieces)
        elif self._traded:
            shares = shard.gather(array)
        else:
            return array
        flat = _resized(_merged(shares, self._flat), {self._flat[0]: math.prod(self._extents)})
        outer = _split_off(flat, self._flat * (len(self._traded) - 1), self._extents[:-1])
        return _merged(outer, self._traded[:-1])

    def _own(self, stacked: jax.Array) -> jax.Array:
        return collectives.row(stacked, self._shard.rank_in_group())


def _merge_order(axes: Sequence[int], rank: int) -> list[int]:
    """Puts each of `len(axes)` leading dimensions just before the later one that it names."""
    return sorted(range(len(axes) + rank), key=[*axes, *range(rank)].__getitem__)


def _merged(array: jax.Array, axes: Sequence[int]) -> jax.Array:
    """Makes each leading dimension the major part of one of the others."""
    shape = list(array.shape[len(axes) :])
    for axis, count in zip(axes, array.shape, strict=False):
        shape[axis] *= count
    return array.transpose(_merge_order(axes, len(shape))).reshape(shape)


def _split_off(array: jax.Array, axes: Sequence[int], counts: Sequence[int]) -> jax.Array:
    """The inverse of `_merged`."""
    rest = list(array.shape)
    for axis, count in zip(axes, counts, strict=True):
        rest[axis] //= count
    order, shape = _merge_order(axes, array.ndim), [*counts, *rest]
    return array.reshape([shape[i] for i in order]).transpose(np.argsort(order).tolist())


def _extended(array: jax.Array, axis: int, extent: int) -> jax.Array:
    """Repeats the first slice, since a user's kernel may be unable to take zeros."""
    shape = [extent - n if i == axis else n for i, n in enumerate(array.shape)]
    first = jax.lax.slice_in_dim(array, 0, 1, axis=axis)
    return jnp.concatenate([array, jnp.broadcast_to(first, shape)], axis) if shape[axis] else array


def _resized(array: jax.Array, extents: Mapping[int, int]) -> jax.Array:
    """Cuts dimensions short, or pads them with zeros."""
    growth = [(0, extents.get(axis, n) - n, 0) for axis, n in enumerate(array.shape)]
    return jax.lax.pad(array, np.zeros((), array.dtype), growth)
