"""Runs plain JAX code on an op's operands, whose frame may start with mapped dimensions."""

from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import PartitionSpec


def per_member(function: Callable[..., jax.Array], maps: int, *arrays: jax.Array) -> jax.Array:
    """Maps `function` over the first `maps` dimensions. Members share an array of extent 1."""
    if maps == 0:
        return function(*arrays)
    size = next((each.shape[0] for each in arrays if each.shape[0] != 1), 1)
    shardings = (jax.typeof(each).sharding for each in arrays)
    sharded = next((own for own in shardings if own.spec[0]), None)
    axes = [0 if each.shape[0] == size else None for each in arrays]
    members = [
        each[0] if axis is None else with_first_like(each, sharded)
        for each, axis in zip(arrays, axes, strict=True)
    ]
    return jax.vmap(lambda *own: per_member(function, maps - 1, *own), axes)(*members)


def with_first_like(array: jax.Array, other: Any) -> jax.Array:
    """Shards the first dimension as another Explicit sharding does, or with None not at all."""
    sharding = jax.typeof(array).sharding
    first, *others = sharding.spec
    wanted = other and other.spec[0]
    if first == wanted:
        return array
    resharded: jax.Array = jax.reshard(
        array, (other or sharding).update(spec=PartitionSpec(wanted, *others))
    )
    return resharded
