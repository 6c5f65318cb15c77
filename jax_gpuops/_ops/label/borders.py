"""Merges the objects that devices have labelled apart, in a fixed number of collectives.

Each device learns the labels on both sides of every cut, and solves their small graph itself
(ffi/ops/label/borders.h).
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import NDArray

from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.sort import local
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


def _lists(length: str, *names: str) -> list[Operand]:
    return [Operand(name, "T", (length,)) for name in names]


_connect = Op(
    "connect_labels",
    Signature(
        [*_lists("node_count", "nodes"), *_lists("pair_count", "first", "second")],
        [Result("roots", lambda call: local.position_dtype(call["node_count"]), ("node_count",))],
        workspace=lambda call: 8 * math.prod(call.loop) * call["node_count"] + 8,
    ),
)
_relabel = Op(
    "relabel",
    Signature(
        [
            *_lists("pixels", "labels"),
            *_lists("part_count", "ends", "shifts"),
            *_lists("node_count", "nodes", "finals", "merged"),
        ],
        [
            Result("relabelled", "T", ("pixels",), updates="labels"),
            Result("table", "T", ("pixels",)),
        ],
    ),
)


def merged(shard: Shard, labels: jax.Array, structure: NDArray[Any]) -> Arrays:
    """Takes this device's own labels. The image has the last axes, as many as the structure."""
    stack, dtype = labels.shape[: labels.ndim - structure.ndim], labels.dtype

    def flat(array: jax.Array) -> jax.Array:
        return array.reshape(*stack, -1)

    ends, shifts, total = _provisional_numbering(shard, labels, len(stack))

    def provisional(own: jax.Array) -> jax.Array:
        moved = flat(own) + local.take(shifts, local.search(ends, flat(own)))
        return jnp.where(own == 0, 0, moved.reshape(own.shape))

    sides: list[jax.Array] = []
    pairs: list[tuple[jax.Array, jax.Array]] = []
    for axis in shard.ways:
        firsts, lasts = (
            _cross_sections(shard, provisional(jax.lax.index_in_dim(labels, end, axis)))
            for end in (0, -1)
        )
        before = jax.lax.slice_in_dim(lasts, 0, -1, axis=axis)
        after = jax.lax.slice_in_dim(firsts, 1, None, axis=axis)
        sides += [before, after]
        pairs += _touching(before, after, structure, axis - labels.ndim)
    nodes = local.sort(jnp.concatenate([*map(flat, sides)], -1)).x
    places = roots = jnp.broadcast_to(jnp.arange(nodes.shape[-1]), nodes.shape)
    if pairs:
        first, second = (jnp.concatenate([*map(flat, own)], -1) for own in zip(*pairs, strict=True))
        roots = _connect(nodes=nodes, first=first, second=second)["roots"]
    lost = (roots != places).cumsum(-1, dtype)
    tables = {"nodes": nodes, "finals": local.take(nodes - lost, roots), "merged": lost}
    result = _relabel(labels=flat(labels), ends=ends, shifts=shifts, **tables)["relabelled"]
    count = total.reshape(stack) - lost[..., -1]
    return {"labels": result.reshape(labels.shape), "count": count.reshape(total.shape)}


def _provisional_numbering(shard: Shard, labels: jax.Array, first_axis: int) -> tuple[Any, ...]:
    """Numbers all devices' objects in the order of their first pixels.

    A device holds several *parts* of the flat image. For each, this gives the last own
    label that starts in it or before it, and what to add to those that start in it. Then the total.
    """
    last, dtype = max(shard.ways), labels.dtype
    greatest = labels.max(tuple(range(last, labels.ndim)), keepdims=True)
    ends = jax.lax.cummax(greatest.reshape(*labels.shape[:first_axis], -1), first_axis)
    counts = own = jnp.diff(ends, prepend=dtype.type(0)).reshape(greatest.shape)
    before = jnp.zeros_like(counts)
    for axis in range(last, first_axis - 1, -1):
        before += counts.cumsum(axis, dtype) - counts
        counts = counts.sum(axis, dtype, keepdims=True)
        if axis in shard.ways:
            line = shard.along([axis])
            before, counts = before + line.sum_before(counts), line.sum(counts)
    return ends, (before + own).reshape(ends.shape) - ends, counts


def _cross_sections(shard: Shard, face: jax.Array) -> jax.Array:
    """The group's faces, put together as their shards are."""
    faces = shard.gather(face).reshape(*shard.group_shape, *face.shape)
    places = [axis + i for i, axis in enumerate(shard.ways)]
    shape = [n * shard.ways.get(axis, 1) for axis, n in enumerate(face.shape)]
    return jnp.moveaxis(faces, range(len(places)), places).reshape(shape)


def _touching(
    before: jax.Array, after: jax.Array, structure: NDArray[Any], axis: int
) -> Iterator[tuple[jax.Array, jax.Array]]:
    """For each of the structure's steps across the cuts, the labels at its two ends."""
    part = {-1: slice(1, None), 0: slice(None), 1: slice(-1)}
    for step in itertools.product([-1, 0, 1], repeat=structure.ndim):
        if step[axis] == 1 and structure[tuple(own + 1 for own in step)]:
            aside = [0 if i == axis else own for i, own in enumerate(step, -len(step))]
            yield (
                before[..., *(part[own] for own in aside)],
                after[..., *(part[-own] for own in aside)],
            )
