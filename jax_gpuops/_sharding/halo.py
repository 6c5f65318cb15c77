"""Gives each device the elements next to its shard, from the devices that hold them.

An axis counts as a ring, so the halos are the same in every mode. The kernel folds its indices into
them (ffi/ops/filter/planes.h).
"""

from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._sharding.shard import Shard


def halos(
    shard: Shard, array: jax.Array, reaches: Mapping[int, int], wraps: bool
) -> list[jax.Array]:
    """For each of one or two split axes, the elements before the shard and then those after it.

    The second halo spans the first too, and so has the corners. Unless it `wraps`, what would come
    from the other end of an axis is arbitrary.
    """
    # XLA's own ops may flush subnormals and change NaNs.
    parts = [jax.lax.bitcast_convert_type(array, unsigned(array.dtype))]
    for axis, reach in reaches.items():
        parts.append(_Ring(shard, axis, reach, wraps).halo(parts, next(iter(reaches))))
    return [jax.lax.bitcast_convert_type(each, array.dtype) for each in parts[1:]]


class _Ring:
    """The shards of one axis that are more than padding. The last may be short."""

    def __init__(self, shard: Shard, axis: int, reach: int, wraps: bool) -> None:
        self._shard, self._axis, self._wraps = shard.along([axis]), axis, wraps
        self._whole, self._length = shard.call.loop[axis], shard.shape[axis]
        self._count = -(-self._whole // self._length)
        self._reach = min(reach, self._whole)
        # What a shard sends to each of so many neighbours, on either side.
        self._strip = min(self._reach, self._length)
        self._missing = self._count * self._length - self._whole
        self._hops = min(-(-(self._reach + self._missing) // self._length), self._count)

    def halo(self, parts: Sequence[jax.Array], joined_axis: int) -> jax.Array:
        axis, steps = self._axis, jnp.arange(self._reach)
        start, valid = self._shard.offset(axis), self._shard.valid_extent(axis)

        def strip(first: jax.Array | int) -> jax.Array:
            own = [jax.lax.dynamic_slice_in_dim(each, first, self._strip, axis) for each in parts]
            return jnp.concatenate(own, joined_axis)

        tail = jnp.maximum(valid - self._strip, 0) if self._missing else self._length - self._strip
        before = self._received(strip(tail), 1, start - self._reach + steps)
        after = self._received(strip(0), -1, start + valid + steps)
        return jnp.concatenate([before, after], axis)

    def _received(self, strip: jax.Array, direction: int, wanted: jax.Array) -> jax.Array:
        """Sends the strip round the ring, and picks the wanted elements out of those that come."""
        strips = [self._moved(strip, direction * hop) for hop in range(1, self._hops + 1)]
        if self._strip == self._reach <= self._length - self._missing:
            return strips[0]
        owner, index = jnp.divmod(wanted % self._whole, self._length)
        hop = (direction * (self._shard.rank_in_group() - owner) - 1) % self._count
        if direction > 0:
            valid = jnp.minimum(self._whole - owner * self._length, self._length)
            index -= jnp.maximum(valid - self._strip, 0)
        pool = jnp.concatenate(strips, self._axis)
        return jnp.take(pool, hop * self._strip + index, self._axis, mode="clip")

    def _moved(self, strip: jax.Array, shift: int) -> jax.Array:
        pairs = [
            (source, (source + shift) % self._count)
            for source in range(self._count)
            if self._wraps or 0 <= source + shift < self._count
        ]
        return self._shard.permute(strip, pairs) if shift % self._count else strip
