"""Lowers a kernel to a custom call that XLA runs once on each shard.

XLA splits a "batch partitionable" call along the leading dimensions of *all* its buffers, and
cannot replicate one. So where an operand is broadcast, it is laid out on a *grid* that is fine
enough to give every possible shard a cell. docs/architecture.md has the whole story.
"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir import ir, lower_with_sharding_in_types
from jax.extend.mlir.dialects import stablehlo
from jax.interpreters import mlir

from jax_gpuops._core.frame import Frame, Shape


def lower_kernel(
    ctx: mlir.LoweringRuleContext, target: str, operands: Sequence[Any], attributes: dict[str, Any]
) -> list[Any]:
    avals_in: Sequence[Any] = ctx.avals_in
    avals_out: Sequence[Any] = ctx.avals_out
    frame = Frame.of(avals_in)
    spans = [frame.spans(aval.shape) for aval in (*avals_in, *avals_out)]
    attributes = {**attributes, "rank": frame.rank, "spans": [s for each in spans for s in each]}
    encoded = {name: np.array(value, np.int64)[()] for name, value in attributes.items()}

    grid = grid_shape(ctx, frame)
    if math.prod(grid) == 1:
        results = jax.ffi.ffi_lowering(target)(ctx, *operands, **encoded)
    else:
        operands = [
            lower_with_sharding_in_types(ctx, operand, frame.array(aval.shape, aval.dtype))
            for operand, aval in zip(operands, avals_in, strict=True)
        ]
        results = _partitioned_call(ctx, target, frame, grid, operands, encoded)
    return [
        lower_with_sharding_in_types(ctx, result, aval)
        for result, aval in zip(results, avals_out, strict=True)
    ]


def grid_shape(ctx: mlir.LoweringRuleContext, frame: Frame) -> Shape:
    """Cells per dimension: a multiple of any number of shards that it may get, or its extent."""
    context: Any = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape.items()
        devices = math.prod(size for name, size in sizes if name not in context.manual_axes)
    else:
        devices = context.num_devices
    if devices == 1 or 0 in frame.shape:
        return (1,) * frame.rank

    def shards(axes: Sequence[str]) -> int:
        return math.prod(frame.mesh.shape[name] for name in axes)

    auto_devices = devices // shards(frame.mesh.explicit_axes)
    return tuple(
        min(extent, auto_devices * shards(axes))
        for extent, axes in zip(frame.shape, frame.mesh_axes, strict=True)
    )


def _partitioned_call(
    ctx: mlir.LoweringRuleContext,
    target: str,
    frame: Frame,
    grid: Shape,
    operands: Sequence[Any],
    attributes: dict[str, Any],
) -> list[Any]:
    def on_grid(aval: Any) -> ShapedArray:
        spans = frame.spans(aval.shape)
        cells = (aval.shape[axis] if spans[axis] else grid[axis] for axis in range(frame.rank))
        # JAX up to 0.11.2 gathers a buffer that has only batch dimensions.
        tail = aval.shape[frame.rank :] or (1,)
        return ShapedArray((*cells, *tail), aval.dtype)

    avals_in = [on_grid(aval) for aval in ctx.avals_in]
    avals_out = [on_grid(aval) for aval in ctx.avals_out]
    operands = [_spread(value, aval.shape) for value, aval in zip(operands, avals_in, strict=True)]
    batch_dimensions = {"num_batch_dims": str(frame.rank)}
    lowering = jax.ffi.ffi_lowering(
        target,
        extra_attributes={
            "mhlo.frontend_attributes": mlir.ir_attribute(batch_dimensions),
            "sdy.sharding_rule": _sharding_rule(frame, avals_in, avals_out),
        },
    )
    results = lowering(ctx.replace(avals_in=avals_in, avals_out=avals_out), *operands, **attributes)
    outputs: Sequence[Any] = ctx.avals_out
    return [_reshape(value, aval.shape) for value, aval in zip(results, outputs, strict=True)]


def _sharding_rule(
    frame: Frame, operands: Sequence[ShapedArray], results: Sequence[ShapedArray]
) -> Any:
    """Ties together the dimensions that span the frame, and leaves all others free."""
    factor_sizes = list(frame.shape)

    def name(factor: int) -> str:
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    def factors(aval: ShapedArray) -> str:
        names = []
        for axis, extent in enumerate(aval.shape):
            if axis < frame.rank and extent == frame.shape[axis]:
                names.append(name(axis))
            else:
                names.append(name(len(factor_sizes)))
                factor_sizes.append(extent)
        return f"[{', '.join(names)}]"

    mapping = "->".join(f"({', '.join(map(factors, avals))})" for avals in (operands, results))
    sizes = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(factor_sizes))
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<{mapping} {{{sizes}}}, custom>")


def _type_like(value: Any, shape: Shape) -> Any:
    return ir.RankedTensorType.get(shape, value.type.element_type)


def _reshape(value: Any, shape: Shape) -> Any:
    return stablehlo.reshape(_type_like(value, shape), value)


def _spread(value: Any, shape: Shape) -> Any:
    kept = mlir.dense_int_array(range(value.type.rank))
    return stablehlo.broadcast_in_dim(_type_like(value, shape), value, kept)
