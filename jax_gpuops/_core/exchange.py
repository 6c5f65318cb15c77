"""Gives a kernel whole slices where Explicit axes split them, by sharding another dimension."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.extend.mlir import lower_with_sharding_in_types
from jax.interpreters import mlir

from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid


def on_whole_slices(
    grid: Grid,
    axes: tuple[int, ...],
    operands: Sequence[jax.Array],
    call: Callable[..., Sequence[jax.Array]],
) -> Sequence[jax.Array]:
    """Returns `call(grid, *operands)` on a grid that keeps `axes` whole.

    Mesh axes that split those move to the roomiest other dimension, which is an all-to-all. If
    there is none, the one slice is gathered.
    """
    frame = grid.frame
    moving = tuple(name for axis in axes for name in frame.mesh_axes[axis])
    if not moving:
        return call(dataclasses.replace(grid, whole=axes), *operands)

    kept = frame.reduced_frame(axes)
    shape, mesh_axes = list(frame.shape), list(kept.mesh_axes)
    per_shard = [n // shards for n, shards in zip(kept.shape, kept.shards, strict=True)]
    ways = frame.shards_along(moving)
    target = max(range(frame.rank), key=lambda i: (per_shard[i] % ways == 0, per_shard[i]))
    if per_shard[target] > 1:
        mesh_axes[target] += moving
        shape[target] += -per_shard[target] % ways * frame.shards[target]
    # Padding and moving are pinned as two steps, or XLA would gather to do both at once.
    grown = dataclasses.replace(frame, shape=tuple(shape))
    moved = dataclasses.replace(grown, mesh_axes=tuple(mesh_axes))

    def padded(array: jax.Array) -> jax.Array:
        widths = [(0, 0)] * array.ndim
        if frame.spans(array.shape)[target]:
            widths[target] = 0, shape[target] - frame.shape[target]
        return _sharded_like(moved, _sharded_like(grown, jnp.pad(array, widths)))

    results = call(Grid(moved, grid.auto_devices, axes), *map(padded, operands))
    unpadded = (slice(None),) * target + (slice(frame.shape[target]),)
    return [_sharded_like(grown, _sharded_like(moved, result))[unpadded] for result in results]


def _sharded_like(frame: Frame, array: jax.Array) -> jax.Array:
    constrained: jax.Array = _constrain.bind(array, aval=frame.array(array.shape, array.dtype))
    return constrained


def _lower(ctx: mlir.LoweringRuleContext, operand: Any, *, aval: Any) -> list[Any]:
    return [lower_with_sharding_in_types(ctx, operand, aval)]


# jax.reshard would put the mesh back into the types, which a sharded form is traced without.
_constrain = Primitive("jax_gpuops_constrain")
_constrain.def_abstract_eval(lambda operand, aval: operand)
mlir.register_lowering(_constrain, _lower)
