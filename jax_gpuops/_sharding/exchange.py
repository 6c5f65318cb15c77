"""Gives a kernel whole slices: the devices that split them trade their parts by all-to-all."""

import collections
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.call import Buffer
from jax_gpuops._sharding import collectives
from jax_gpuops._sharding.shard import Shard


def on_whole_slices(
    shard: Shard, op: Callable[..., dict[str, Any]], **arguments: Any
) -> dict[str, Any]:
    """Returns this shard's results of `op`. A single slice has nowhere to move, and is gathered."""
    call, exchange = shard.call, _Exchange(shard)
    operands = call.signature.flatten(arguments)[0]
    pairs = zip(operands, call.operands, strict=True)
    whole = call.named_operands([as_bits(exchange.operand, *pair) for pair in pairs])
    results = call.flat_results(op(**arguments | whole))
    for index, buffer in enumerate(call.results):
        # One after the other, so that they can share their temporaries.
        results = jax.lax.optimization_barrier(results) if index else results
        results[index] = as_bits(exchange.result, results[index], buffer)
    return call.named_results(results)


def as_bits(move: Callable[..., jax.Array], array: jax.Array, *arguments: Any) -> jax.Array:
    """Moves floats as integers, since XLA's own ops may flush subnormals and change NaNs."""
    if not jnp.issubdtype(array.dtype, jnp.floating):
        return move(array, *arguments)
    bits = jax.lax.bitcast_convert_type(array, np.dtype(f"u{array.dtype.itemsize}"))
    return jax.lax.bitcast_convert_type(move(bits, *arguments), array.dtype)


class _Exchange:
    """Flattens some kept dimensions, the *traded* ones, and deals their slices out to the group."""

    def __init__(self, shard: Shard) -> None:
        self._shard = shard
        self._split, self._ways = list(shard.ways), list(shard.ways.values())
        self._traded = self._best_to_trade()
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
            moving = (a for a in call.operands if a.spans(axes[0]) and self._is_split(a))
            return sum(math.prod(a.shape) for a in moving), math.prod(shape[axis] for axis in axes)

        return max(alike.values(), key=merit, default=[])

    def _is_split(self, buffer: Buffer) -> bool:
        return any(map(buffer.spans, self._split))

    def operand(self, array: jax.Array, buffer: Buffer) -> jax.Array:
        shard = self._shard
        if any(map(buffer.spans, self._traded)):
            outer = _split_off(array, self._traded[:-1], self._extents[:-1])
            flat = _merged(outer, self._flat * (len(self._traded) - 1))
            padded = _resized(flat, {self._flat[0]: self._share * shard.group_size})
            shares = _split_off(padded, self._flat, [shard.group_size])
            if not self._is_split(buffer):
                return self._own(shares)
            pieces = shard.all_to_all(shares)
        elif self._is_split(buffer):
            pieces = shard.gather(array)
        else:
            return array
        whole = _merged(pieces.reshape(*self._ways, *pieces.shape[1:]), self._split)
        return _resized(whole, {axis: buffer.loop[axis] for axis in self._split})

    def result(self, array: jax.Array, buffer: Buffer) -> jax.Array:
        shard = self._shard
        if self._is_split(buffer):
            padded = _resized(array, {a: n * shard.shape[a] for a, n in shard.ways.items()})
            pieces = _split_off(padded, self._split, self._ways)
            pieces = pieces.reshape(shard.group_size, *pieces.shape[len(self._ways) :])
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


def _resized(array: jax.Array, extents: Mapping[int, int]) -> jax.Array:
    """Cuts dimensions short, or pads them with zeros."""
    growth = [(0, extents.get(axis, n) - n, 0) for axis, n in enumerate(array.shape)]
    return jax.lax.pad(array, np.zeros((), array.dtype), growth)
