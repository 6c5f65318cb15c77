"""Shares out the ties at a threshold between devices, so that the earliest of all are chosen.

A device's tile is made of *runs*: stretches that are consecutive in the whole array too. The group
searches for the run in which the quota ends, by adding up its ties before a few runs at a time.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._ops.top.threshold import CHUNK, Tally
from jax_gpuops._sharding.collectives import constant
from jax_gpuops._sharding.layout import Tiling, ways
from jax_gpuops._sharding.shard import Shard

# In one round. Each probe may read a chunk.
_FEWEST_PROBES, _MOST_PROBES = 8, 256


class _Runs(NamedTuple):
    """A run's number has a digit for each dimension up to the last that is split."""

    radices: Any
    # A device has `extents` digits, from its `offsets` on.
    offsets: Any
    extents: Any
    length: Any

    @classmethod
    def of(cls, tiling: Tiling, digits: int) -> "_Runs":
        local, pieces = tiling.local_shape, tiling.pieces()
        radices, extents = np.ones((2, digits), np.int64)
        offsets = np.zeros((len(pieces), digits), np.int64)
        last = max(_digits(tiling) - 1, 0)
        if any(tiling.layout):
            own = slice(digits - last - 1, None)
            radices[own] = *tiling.shape[:last], ways(tiling.layout[last])
            extents[own] = *local[:last], 1
            offsets[:, own] = pieces[:, : last + 1] * extents[own]
        return cls(radices, offsets, extents, math.prod(local[last:]))

    def own_before(self, runs: jax.Array) -> tuple[jax.Array, jax.Array]:
        """This device's number of elements before some runs, and whether that is all it has."""
        count, size = jnp.zeros_like(runs), jnp.ones_like(runs)
        for digit in reversed(range(self.radices.shape[-1])):
            radix, offset, extent = (table[..., digit] for table in self[:3])
            own, runs = runs % radix - offset, runs // radix
            count = jnp.clip(own, 0, extent) * size + count * ((own >= 0) & (own < extent))
            size *= extent
        return count * self.length, (count == size) | (runs > 0)


def _digits(tiling: Tiling) -> int:
    return max((axis + 1 for axis, split in enumerate(tiling.layout) if split), default=0)


def _at(array: jax.Array, index: jax.Array) -> jax.Array:
    return jnp.take_along_axis(array, index, -1, mode="clip")


def _last_within(before: jax.Array, quota: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The last of some running counts that the quota covers, and what is left of it from there."""
    index = (before[..., 1:] <= quota).sum(-1, keepdims=True)
    return index, quota - _at(before, index)


def own_quota(shard: Shard, tilings: Sequence[Tiling], tally: Tally, k: jax.Array) -> jax.Array:
    """How many of this device's ties are among the group's top k. Each leaf has a tiling."""
    chunks = np.cumsum([0, *(-(-math.prod(own.local_shape) // CHUNK) for own in tilings)])
    starts = constant(chunks)
    is_first = shard.own(np.stack([own.is_first for own in tilings], -1))
    at_starts = jnp.stack([tally.above_before, tally.ties_before]).take(starts, -1, mode="clip")
    above, ties = shard.sum(jnp.diff(at_starts) * is_first)
    leaf, quota = _last_within(ties.cumsum(-1) - ties, k - above.sum(-1, keepdims=True))

    digits = max(1, *map(_digits, tilings))
    of_leaves = [_Runs.of(own, digits) for own in tilings]
    radices, offsets, extents, lengths = map(np.stack, zip(*of_leaves, strict=True))
    tables = (
        constant(radices),
        shard.own(offsets.swapaxes(0, 1)),
        constant(extents),
        constant(lengths),
    )
    runs = _Runs(*(table[leaf] for table in tables))

    most_runs = int(radices.prod(-1).max())
    affordable = max(shard.group_size, int(np.clip(chunks[-1], _FEWEST_PROBES, _MOST_PROBES)))
    probes, first = min(most_runs, affordable), jnp.zeros_like(leaf)
    widths = [1]
    while widths[-1] * probes < most_runs:
        widths.append(widths[-1] * probes)
    for width in reversed(widths):
        elements, is_all = runs.own_before(first + width * jnp.arange(probes + 1))
        ends = jnp.where(is_all, starts[leaf + 1] * CHUNK, starts[leaf] * CHUNK + elements)
        own = tally.ties_up_to(ends)
        of_group = shard.sum((own[..., :-1] - own[..., :1]) * is_first[leaf])
        index, quota = _last_within(of_group, quota)
        first += width * index
    return jnp.minimum(_at(own, index) + quota, _at(own, index + 1))
