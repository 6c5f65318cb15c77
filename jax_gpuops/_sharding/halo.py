"""Gives each device the elements next to its shard, from the devices that hold them.

An axis counts as a ring, so the halos are the same in every mode. The kernel folds its indices into
them (ffi/ops/filter/volumes.h).
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._sharding.shard import Shard


class Reach(NamedTuple):
    """How many elements a halo has on each side, which is at most as many as its axis."""

    before: int
    after: int
    # If not, what would come from the other end of the axis is arbitrary.
    wraps: bool = False


def halos(shard: Shard, array: jax.Array, reaches: Mapping[int, Reach]) -> list[jax.Array]:
    """For each of some split axes, the elements before the shard and then those after it.

    A halo spans the earlier ones too, and so has the corners.
    """
    # XLA's own ops may flush subnormals and change NaNs.
    bits = jax.lax.bitcast_convert_type(array, unsigned(array.dtype))
    found: dict[int, jax.Array] = {}

    def strip(axis: int, first: Any, count: int) -> jax.Array:
        joined = jax.lax.dynamic_slice_in_dim(bits, first, count, axis)
        for earlier, halo in found.items():
            part = jax.lax.dynamic_slice_in_dim(halo, first, count, axis)
            joined = jnp.concatenate([joined, part], earlier)
        return joined

    for axis, (before, after, wraps) in reaches.items():
        ring = _Ring(shard, axis, wraps, strip)
        sides = [ring.side(n, way) for n, way in ((before, 1), (after, -1)) if n]
        found[axis] = jnp.concatenate(sides, axis)
    return [jax.lax.bitcast_convert_type(each, array.dtype) for each in found.values()]


def padded(
    shard: Shard, array: jax.Array, axis: int, widths: Sequence[int], mode: str, fill: Any = 0
) -> jax.Array:
    """The shard with so many elements before it and after it, as if the whole had been padded."""
    whole, length, start = shard.call.loop[axis], shard.shape[axis], shard.offset(axis)
    before, after = (min(own, whole) for own in widths)
    bits = jax.lax.bitcast_convert_type(array, unsigned(array.dtype))
    if before or after:
        (halo,) = halos(shard, bits, {axis: Reach(before, after, mode == "wrap")})
        first, second = jnp.split(halo, [before], axis)
        bits = jnp.concatenate([first, bits, second], axis)
    index = start + jnp.arange(-widths[0], length + widths[1])
    if mode == "constant":
        sides = [
            (widths[0] - before, widths[1] - after) if i == axis else (0, 0)
            for i in range(bits.ndim)
        ]
        is_inside = jnp.expand_dims((index >= 0) & (index < whole), range(1, bits.ndim - axis))
        bits = jnp.where(
            is_inside, jnp.pad(bits, sides), np.array(fill, array.dtype).view(bits.dtype)
        )
    else:
        if mode != "wrap":
            period = max(2 * whole - 2 * (mode == "mirror"), 1)
            index = jnp.minimum(index % period, period - (mode == "reflect") - index % period)
        own, valid = index - start, shard.valid_extent(axis)
        beyond = jnp.where(own < 0, -1 - (-1 - own) % whole, length + (own - valid) % whole)
        places = before + jnp.where((own >= 0) & (own < valid), own, beyond)
        bits = jnp.take(bits, places, axis, mode="clip")
    return jax.lax.bitcast_convert_type(bits, array.dtype)


class _Ring:
    """The shards of one axis that are more than padding. The last may be short."""

    def __init__(self, shard: Shard, axis: int, wraps: bool, strip: Callable[..., Any]) -> None:
        self._shard, self._axis, self._wraps, self._strip = shard.along([axis]), axis, wraps, strip
        self._whole, self._length = shard.call.loop[axis], shard.shape[axis]
        self._count = -(-self._whole // self._length)
        self._missing = self._count * self._length - self._whole

    def side(self, reach: int, direction: int) -> jax.Array:
        """Sends a strip round the ring, and picks the wanted elements out of those that come."""
        axis, length, width = self._axis, self._length, min(reach, self._length)
        start, valid = self._shard.offset(axis), self._shard.valid_extent(axis)
        tail = jnp.maximum(valid - width, 0) if self._missing else length - width
        strip = self._strip(axis, tail if direction > 0 else 0, width)
        hops = min(-(-(reach + self._missing) // length), self._count)
        strips = [self._moved(strip, direction * hop) for hop in range(1, hops + 1)]
        if reach <= length - self._missing:
            return strips[0]
        wanted = (start - reach if direction > 0 else start + valid) + jnp.arange(reach)
        owner, index = jnp.divmod(wanted % self._whole, length)
        hop = (direction * (self._shard.rank_in_group() - owner) - 1) % self._count
        if direction > 0:
            index -= jnp.maximum(jnp.minimum(self._whole - owner * length, length) - width, 0)
        return jnp.take(jnp.concatenate(strips, axis), hop * width + index, axis, mode="clip")

    def _moved(self, strip: jax.Array, shift: int) -> jax.Array:
        pairs = [
            (source, (source + shift) % self._count)
            for source in range(self._count)
            if self._wraps or 0 <= source + shift < self._count
        ]
        return self._shard.permute(strip, pairs) if shift % self._count else strip
