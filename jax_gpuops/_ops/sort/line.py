"""Sees each slice as a row, of which every device in the group has an equal, consecutive part.

So a program on sorted rows is written once: on one device, the part is the whole.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.indexing import raveled, unraveled
from jax_gpuops._core.signature import Signature
from jax_gpuops._ops.order.keys import filled, sort_keys, worst_bits
from jax_gpuops._ops.order.statistics import as_rows
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.cuts import shares
from jax_gpuops._ops.sort.route import Route
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.exchange import as_bits, is_cheaper_to_trade, on_whole_slices
from jax_gpuops._sharding.shard import Shard


def op_on_rows(name: str, signature: Signature, in_rows: Callable[..., Arrays]) -> Op:
    """`in_rows` maps Rows, the operands and the parameters to the results."""

    def on_shard(shard: Shard, **arguments: Any) -> Arrays:
        if not arguments.get("flat") and should_trade(shard):
            return on_whole_slices(shard, op, **arguments)
        return in_rows(Line(shard), **arguments)

    op = Op(name, signature, on_shard)
    op.define_program(lambda call: functools.partial(in_rows, Rows(call.loop, call.axes)))
    return op


def should_trade(shard: Shard) -> bool:
    """Whether there are slices to go round, or they are no larger than a Route's tables."""
    is_short = shard.call.slice_length <= 4 * shard.group_size**2
    return is_short or is_cheaper_to_trade(shard, math.inf)


class Rows:
    """The slices of a call on one device."""

    def __init__(self, shape: Sequence[Any], axes: Sequence[int] = (0,)) -> None:
        self._axes, self._extents = axes, [shape[axis] for axis in axes]
        #: The elements of a whole row, and the places in this device's part.
        self.length = self.part = math.prod(self._extents)
        self.dtype = local.position_dtype(self.length)
        #: Where the part starts.
        self.offset: Any = 0
        #: Whether some places are beyond the row's end.
        self.has_padding = False

    def of(self, array: jax.Array) -> jax.Array:
        """From an array that spans the slices."""
        return as_bits(as_rows, array, array.shape, self._axes)

    def restored(self, rows: jax.Array) -> jax.Array:
        last = range(-len(self._axes), 0)
        return as_bits(
            jnp.moveaxis, rows.reshape(*rows.shape[:-1], *self._extents), last, self._axes
        )

    def as_result(self, array: jax.Array) -> jax.Array:
        """For one that is reduced, with a core dimension."""
        return jax.lax.expand_dims(array, self._axes)

    def positions(self) -> Any:
        return self.offset + jnp.arange(self.part, dtype=self.dtype)

    def padded(self, rows: jax.Array, bits: Any) -> jax.Array:
        is_real = self.positions() < self.length
        return (
            filled(rows, is_real, np.array(bits, unsigned(rows.dtype)))
            if self.has_padding
            else rows
        )

    def sort(
        self,
        x: jax.Array,
        values: Sequence[jax.Array] = (),
        descending: bool = False,
        **options: Any,
    ) -> local.Sorted:
        return local.sort(x, values, descending=descending, **options)

    def sort_and_return(self, x: jax.Array) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
        """The sorted rows, and a function that takes anything in their order back to x's."""
        found = local.sort(x, order_dtype=self.dtype)
        return found.x, functools.partial(local.unsort, found.order)

    def sum(self, x: jax.Array) -> jax.Array:
        return x

    def before(self, x: jax.Array, reduce: Any, initial: Any) -> Any:
        """Reduces the earlier devices' x."""
        return jnp.full_like(x, initial)

    def after(self, x: jax.Array, reduce: Any, initial: Any) -> Any:
        return jnp.full_like(x, initial)


class Line(Rows):
    """The slices of a shard's group."""

    def __init__(self, shard: Shard) -> None:
        super().__init__(shard.call.loop, shard.call.axes)
        self.shard, self._extents = shard, [shard.shape[axis] for axis in self._axes]
        self.part = -(-self.length // shard.group_size)
        self.dtype = local.position_dtype(self.part * shard.group_size)
        self.offset = (shard.rank_in_group() * self.part).astype(self.dtype)
        self.has_padding = self.part * shard.group_size != self.length
        self._is_shard = not shard.interleaves and math.prod(self._extents) == self.part

    def packed(self, array: jax.Array) -> jax.Array:
        """The rows of this device's own tile, with any padding last."""
        rows, packing = super().of(array), self.tile[1]
        return rows if packing is None else _in_order(rows, packing)

    def of(self, array: jax.Array) -> jax.Array:
        if self._is_shard:
            return super().of(array)
        route, arrivals = self._from_tiles
        return _in_order(route(self.packed(array)), _inverse(arrivals))

    def restored(self, rows: jax.Array) -> jax.Array:
        if not self._is_shard:
            (route, arrivals), packing = self._from_tiles, self.tile[1]
            rows = route.back()(_in_order(rows, arrivals))
            rows = rows if packing is None else _in_order(rows, _inverse(packing))
        return super().restored(rows)

    @functools.cached_property
    def tile(self) -> tuple[jax.Array, Any]:
        """A packed row's positions, with the length for padding, and any order that packs it."""
        shard, own = self.shard, jnp.arange(math.prod(self._extents), dtype=self.dtype)
        positions = shard.in_whole_slice(own, self._extents)
        if (is_real := shard.is_not_padding(shard.slice_tiling())) is None:
            return positions, None
        positions = jnp.where(is_real.ravel(), positions, self.length)
        if not any(shard.call.loop[axis] % shard.ways.get(axis, 1) for axis in self._axes[1:]):
            return positions, None
        found = local.sort(positions, order_dtype=self.dtype)
        return found.x, found.order

    @functools.cached_property
    def _from_tiles(self) -> tuple[Route, jax.Array]:
        """The Route of packed rows, and where its arrivals belong."""
        shard, positions = self.shard, self.tile[0]
        ends = jnp.minimum(self.part * jnp.arange(shard.group_size + 1), self.length)
        counts = jnp.diff(local.search(positions, ends.astype(self.dtype), dtype=np.int64))

        indices = unraveled(self.positions(), [shard.call.loop[axis] for axis in self._axes])
        pieces = [index // extent for index, extent in zip(indices, self._extents, strict=True)]
        sources = raveled(pieces, [shard.ways.get(axis, 1) for axis in self._axes])
        arrivals = local.sort(self.padded(sources, shard.group_size), order_dtype=self.dtype).order
        return Route(shard, shard.gather(counts), positions.size, self.part), arrivals

    def _route(self, x: jax.Array, descending: bool = False) -> Route:
        """For rows that each device has sorted."""
        (counts,) = shares(self.shard, [sort_keys(x, descending)])
        return Route(self.shard, counts, self.part, self.part)

    def sort(
        self,
        x: jax.Array,
        values: Sequence[jax.Array] = (),
        descending: bool = False,
        **options: Any,
    ) -> local.Sorted:
        """Padding stays last, since it comes last among its ties."""
        dtype = options.get("order_dtype")
        values = [*values, *[jnp.broadcast_to(self.positions(), x.shape)] * (dtype is not None)]
        x = self.padded(x, worst_bits(x.dtype, descending, False))
        own = local.sort(x, values, descending=descending)
        x, *values = map(self._route(own.x, descending), [own.x, *own.values])
        x, values, _ = local.sort(x, values, descending=descending)
        order = None if dtype is None else values.pop().astype(dtype)
        return local.Sorted(x, values, order)

    def sort_and_return(self, x: jax.Array) -> tuple[jax.Array, Callable[[jax.Array], jax.Array]]:
        x, to_source = super().sort_and_return(self.padded(x, worst_bits(x.dtype, False, False)))
        route = self._route(x)
        x, to_arrival = super().sort_and_return(route(x))
        return x, lambda rows: to_source(route.back()(to_arrival(rows)))

    def sum(self, x: jax.Array) -> jax.Array:
        return self.shard.sum(x)

    def before(self, x: jax.Array, reduce: Any, initial: Any) -> Any:
        return self._of_others(x, reduce, initial, jnp.less)

    def after(self, x: jax.Array, reduce: Any, initial: Any) -> Any:
        return self._of_others(x, reduce, initial, jnp.greater)

    def _of_others(self, x: jax.Array, reduce: Any, initial: Any, compare: Any) -> Any:
        each = self.shard.gather(x)
        ranks = jax.lax.broadcasted_iota(np.int64, each.shape, 0)
        counts = compare(ranks, self.shard.rank_in_group())
        return reduce(each, 0, initial=x.dtype.type(initial), where=counts).astype(x.dtype)


def _in_order(rows: jax.Array, order: jax.Array) -> jax.Array:
    return local.take(rows, jax.lax.expand_dims(order, range(rows.ndim - 1)))


def _inverse(order: jax.Array) -> jax.Array:
    return local.unsort(order, jnp.arange(order.size, dtype=order.dtype))
