"""Lowers an op to one custom call on one device, and to its sharded form on several."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.mlir import lower_with_sharding_in_types
from jax.interpreters import mlir

from jax_gpuops._core.custom_call import encoded
from jax_gpuops._core.extension import target_name
from jax_gpuops._core.frame import Frame, kernel_attributes
from jax_gpuops._core.grid import Grid


def auto_devices(ctx: mlir.LoweringRuleContext, frame: Frame) -> int:
    """The devices that neither `shard_map` nor an Explicit axis accounts for."""
    context: Any = ctx.module_context.axis_context
    if isinstance(context, mlir.SPMDAxisContext):
        sizes = context.mesh.shape.items()
        devices = math.prod(size for name, size in sizes if name not in context.manual_axes)
    else:
        devices = context.num_devices
    return devices // frame.shards_along(frame.mesh.explicit_axes)


def lower_whole(
    ctx: mlir.LoweringRuleContext,
    name: str,
    frame: Frame,
    operands: Sequence[Any],
    workspace: Sequence[ShapedArray],
    params: dict[str, Any],
) -> list[Any]:
    """One call on arrays that no device splits."""
    avals: Sequence[Any] = [*ctx.avals_in, *ctx.avals_out, *workspace]
    attributes = encoded(kernel_attributes(frame, avals, params))
    with_workspace = ctx.replace(avals_out=[*ctx.avals_out, *workspace])
    results = jax.ffi.ffi_lowering(target_name(name))(with_workspace, *operands, **attributes)
    return _constrained(ctx, results)


def lower_sharded(
    ctx: mlir.LoweringRuleContext,
    grid: Grid,
    operands: Sequence[Any],
    sharded: Callable[..., Sequence[jax.Array]],
) -> list[Any]:
    """Traces `sharded(grid, *operands)` with no mesh, so that XLA shards all that it computes."""
    avals_in: Sequence[Any] = ctx.avals_in
    operands = [
        lower_with_sharding_in_types(ctx, operand, grid.frame.array(aval.shape, aval.dtype))
        for operand, aval in zip(operands, avals_in, strict=True)
    ]
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())), jax.disable_jit(False):
        plain = ctx.replace(avals_in=[ShapedArray(aval.shape, aval.dtype) for aval in avals_in])
        results = mlir.lower_fun(functools.partial(sharded, grid))(plain, *operands)
    return _constrained(ctx, results)


def _constrained(ctx: mlir.LoweringRuleContext, results: Sequence[Any]) -> list[Any]:
    """Gives the op's results their Explicit shardings, and drops any workspace."""
    pairs = zip(results, ctx.avals_out, strict=False)
    return [lower_with_sharding_in_types(ctx, result, aval) for result, aval in pairs]
