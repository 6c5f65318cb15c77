"""Plain JAX indexing for rules and programs, with what it must be told on Explicit axes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec


def take(array: jax.Array, indices: Sequence[jax.Array], like: Any = None, **options: Any) -> Any:
    """`array.at[indices].get`, sharded as `like` is, or with None not at all."""
    sharding = jax.typeof(array if like is None else like).sharding
    if like is None:
        sharding = sharding.update(spec=PartitionSpec())
    out_sharding = sharding if sharding.mesh.explicit_axes else None
    return array.at[tuple(indices)].get(out_sharding=out_sharding, **options)


def unraveled(positions: jax.Array, extents: Sequence[Any]) -> list[jax.Array]:
    """`jnp.unravel_index`, which takes far longer to compile for its care of negative numbers."""
    indices = []
    for extent in reversed(extents):
        size = jnp.asarray(extent, positions.dtype)
        indices.append(jax.lax.rem(positions, size))
        positions = jax.lax.div(positions, size)
    return indices[::-1]


def raveled(indices: Sequence[jax.Array], extents: Sequence[Any]) -> jax.Array:
    positions = indices[0]
    for index, extent in zip(indices[1:], extents[1:], strict=True):
        positions = positions * extent + index
    return positions


def replicated(array: jax.Array) -> jax.Array:
    sharding = jax.typeof(array).sharding
    whole = sharding.update(spec=PartitionSpec())
    return jax.reshard(array, whole) if any(sharding.spec) else array


def row(array: jax.Array, index: int) -> jax.Array:
    """`array[index]`, even if the first dimension is sharded."""
    return _with_first_like(array, None)[index]


def per_batch_element(
    function: Callable[..., jax.Array], maps: int, *arrays: jax.Array
) -> jax.Array:
    """Maps `function` over the first `maps` dimensions, in which an array may have extent 1."""
    if maps == 0:
        return function(*arrays)
    size = next((each.shape[0] for each in arrays if each.shape[0] != 1), 1)
    shardings = (jax.typeof(each).sharding for each in arrays)
    sharded = next((own for own in shardings if own.spec[0]), None)
    axes = [0 if each.shape[0] == size else None for each in arrays]
    lined_up = [
        each[0] if axis is None else _with_first_like(each, sharded)
        for each, axis in zip(arrays, axes, strict=True)
    ]
    return jax.vmap(lambda *own: per_batch_element(function, maps - 1, *own), axes)(*lined_up)


def _with_first_like(array: jax.Array, other: Any) -> jax.Array:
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
