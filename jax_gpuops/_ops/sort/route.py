"""Sends each device a number of elements that only the data tells, with static shapes.

A device may owe its whole shard to one other, so a single all-to-all would need room for the whole
array. Instead, what one device owes another is cut into a piece for each device, which passes it
on. With p devices and shards of m, no message then has more than m / p + p elements.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Op
from jax_gpuops._sharding.collectives import row
from jax_gpuops._sharding.exchange import as_bits
from jax_gpuops._sharding.shard import Shard

_copy_pieces = Op(
    "copy_pieces",
    Signature(
        [
            Operand("source", "T", ("source_length",)),
            Operand("starts", np.int64, ("pieces",)),
            Operand("places", np.int64, ("pieces",)),
        ],
        [Result("result", "T", ("length",))],
        {"length": int},
    ),
)


def sum_before(counts: jax.Array, axis: int) -> jax.Array:
    return counts.cumsum(axis) - counts


class Route:
    """Takes rows of `sent` elements, which are in the order of the devices that they go to.

    `counts[..., s, d]` is how many go from device s to device d, which may get up to `due` in all.
    They arrive in the order of their sources, and the rest of a row is arbitrary.
    """

    def __init__(self, shard: Shard, counts: jax.Array, sent: int, due: int) -> None:
        self._shard, self._counts, self._sent, self._due = shard, counts, sent, due

    def back(self) -> "Route":
        return Route(self._shard, self._counts.swapaxes(-1, -2), self._due, self._sent)

    def __call__(self, rows: jax.Array) -> jax.Array:
        return as_bits(self._deliver, rows)

    def _deliver(self, rows: jax.Array) -> jax.Array:
        shard, devices, slices = self._shard, self._shard.group_size, math.prod(rows.shape[:-1])
        counts = jnp.broadcast_to(self._counts, (*rows.shape[:-1], devices, devices))
        # From here on, a table is indexed by two devices and then the slice.
        counts = jnp.moveaxis(counts.reshape(slices, devices, devices), 0, -1)
        own, each = shard.rank_in_group(), jnp.arange(devices)[:, None, None]
        firsts, numbers = sum_before(counts, 1), jnp.arange(slices)

        def sizes(first: jax.Array, count: jax.Array, via: Any) -> Any:
            """Of the pieces, as if a source dealt its row out in turn."""
            ahead = first + (devices - 1 - via)
            return (ahead + count) // devices - ahead // devices

        def in_messages(sizes: jax.Array, room: int) -> jax.Array:
            """Where the pieces lie. Those of one first index are one message."""
            return (each * slices + numbers) * room + sum_before(sizes, 1)

        def copied(source: jax.Array, starts: Any, places: Any, axes: Any, length: int) -> Any:
            """The places rise in the order of these axes."""
            starts, places = (table.transpose(axes).ravel() for table in (starts, places))
            tables = {"starts": starts, "places": places, "length": slices * length}
            return _copy_pieces(source=source.ravel(), **tables)["result"]

        def passed(source: jax.Array, starts: jax.Array, sizes: jax.Array, room: int) -> jax.Array:
            messages = copied(source, starts, in_messages(sizes, room), (0, 2, 1), devices * room)
            return shard.all_to_all(messages.reshape(devices, -1))

        first_room = -(-self._sent // devices)
        leaving = sizes(row(firsts, own), row(counts, own), each)
        starts = numbers * self._sent + row(firsts, own) + sum_before(leaving, 0)
        halfway = passed(rows, starts, leaving, first_room)

        room = min(self._due // devices + devices, self._due)
        passing = sizes(firsts, counts, own)
        starts = in_messages(passing, first_room).swapaxes(0, 1)
        arrived = passed(halfway, starts, passing.swapaxes(0, 1), room)

        first, owed = (row(table.swapaxes(0, 1), own) for table in (firsts, counts))
        arriving = sizes(first, owed, each)
        places = numbers * self._due + sum_before(owed, 0) + sum_before(arriving, 0)
        whole: jax.Array = copied(
            arrived, in_messages(arriving, room), places, (2, 1, 0), self._due
        )
        return whole.reshape(*rows.shape[:-1], self._due)
