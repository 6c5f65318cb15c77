"""Finds where ranks fall among the sorted rows of a group's devices, without moving those."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.route import sum_before
from jax_gpuops._sharding.collectives import constant, row
from jax_gpuops._sharding.exchange import as_bits, joined
from jax_gpuops._sharding.shard import Shard

# With fewer elements for each rank, twice the rounds cost less than a byte's probes would.
_FEWEST_FOR_BYTES = 2**12
_MOST_GATHERED = 2**15


def cuts(shard: Shard, keys: Sequence[jax.Array], ranks: Any) -> list[jax.Array]:
    """How many of each device's sorted keys come before each rank: `[..., device, rank]`.

    Ties go to the earlier array, and then to the earlier device.
    """
    dtype, ranks = keys[0].dtype, constant(np.asarray(ranks, np.int64))
    bits = 8 if sum(own.shape[-1] for own in keys) >= _FEWEST_FOR_BYTES * ranks.size else 4
    digits = jnp.arange(2**bits, dtype=dtype)

    def refined(step: Any, found: jax.Array) -> Any:
        """Adds a digit to the greatest key that has no more than the rank below it."""
        shift = (8 * dtype.itemsize - bits * (step + 1)).astype(dtype)
        probes = found[..., None] + (digits << shift)
        flat = jax.lax.collapse(probes, -2)
        each = [local.search(own, flat, dtype=np.int64) for own in keys]
        below = shard.sum(sum(each[1:], each[0]))
        digit = (below.reshape(probes.shape) <= ranks[:, None]).sum(-1) - 1
        return found + (digit.astype(dtype) << shift)

    found = jnp.zeros((*keys[0].shape[:-1], ranks.size), dtype)
    found = jax.lax.fori_loop(np.int32(0), 8 * dtype.itemsize // bits, refined, found, unroll=True)
    ends = [[local.search(own, found, right, np.int64) for own in keys] for right in (False, True)]
    # The arrays of all devices stand along the last axis but one.
    below, up_to = jax.lax.collapse(
        jnp.moveaxis(shard.gather(jnp.array(ends)), (2, 0), (-3, -2)), -3, -1
    )
    ties, wanted = up_to - below, ranks - below.sum(-2, keepdims=True)
    return jnp.split(below + jnp.clip(wanted - sum_before(ties, -2), 0, ties), len(keys), -2)


def shares(shard: Shard, keys: Sequence[jax.Array]) -> list[jax.Array]:
    """The counts of Routes that give each device an equal, consecutive part of all the keys."""
    due = sum(own.shape[-1] for own in keys)
    ends = cuts(shard, keys, due * np.arange(1, shard.group_size + 1))
    return [jnp.diff(own, prepend=0) for own in ends]


def are_few(shard: Shard, listed: int) -> bool:
    """Whether a list from each device crosses sooner than the rounds of a cut take."""
    return listed * shard.group_size <= _MOST_GATHERED


def candidates(
    shard: Shard, keys: jax.Array, lists: Sequence[jax.Array], size: int
) -> list[jax.Array]:
    """Joins the devices' lists, or at least what those have for the `size` least of the keys."""
    if are_few(shard, keys.shape[-1]) or 2 * size >= keys.shape[-1] * shard.group_size:
        return [joined(shard, own) for own in lists]
    counts = jnp.moveaxis(cuts(shard, [keys], [size])[0], -2, 0)
    before, count = (row(own, shard.rank_in_group()) for own in (sum_before(counts, 0), counts))
    slots = jnp.arange(size) - before

    def placed(bits: jax.Array) -> jax.Array:
        return shard.sum(jnp.where((slots >= 0) & (slots < count), local.take(bits, slots), 0))

    return [as_bits(placed, own) for own in lists]
