"""The custom call that XLA's partitioner may split along its leading dimensions."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.extend.mlir import ir
from jax.interpreters import mlir

from jax_gpuops._core.extension import target_name
from jax_gpuops._core.frame import Attributes, Shape


def encoded(attributes: Attributes) -> dict[str, Any]:
    """Leaves out symbolic sizes, which a handler reads from its buffers."""
    return {
        name: np.array(value, np.int64)[()]
        for name, value in attributes
        if not jax.export.is_symbolic_dim(value)
    }


def batch_partitionable_call(
    name: str,
    operands: Sequence[jax.Array],
    results: Sequence[ShapedArray],
    frame: Shape,
    whole: Sequence[int],
    attributes: Attributes,
) -> Sequence[jax.Array]:
    """XLA may split any of the frame's dimensions but `whole`, which count from its end.

    XLA would split those too if they were batch dimensions, so they move behind the others. The
    buffers' layouts undo that in memory.
    """
    rank = len(frame)
    order = sorted(range(rank), key=lambda axis: axis - rank in whole)
    places = tuple(map(order.index, range(rank)))
    outputs = _call.bind(
        *(each.transpose(_with_tail(order, each.ndim)) for each in operands),
        name=name,
        results=tuple(
            ShapedArray([aval.shape[axis] for axis in _with_tail(order, aval.ndim)], aval.dtype)
            for aval in results
        ),
        batch=tuple(frame[axis] for axis in order[: rank - len(whole)]),
        places=places,
        attributes=(*attributes, ("places", places)) if whole else attributes,
    )
    return [each.transpose(_with_tail(places, each.ndim)) for each in outputs]


def _with_tail(leading: Sequence[int], rank: int) -> tuple[int, ...]:
    return *leading, *range(len(leading), rank)


def _lower(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    name: str,
    results: Sequence[ShapedArray],
    batch: Shape,
    places: Sequence[int],
    attributes: Attributes,
) -> Any:
    def minor_to_major(avals: Sequence[Any]) -> list[tuple[int, ...]]:
        return [_with_tail(places, aval.ndim)[::-1] for aval in avals]

    lowering = jax.ffi.ffi_lowering(
        target_name(name),
        operand_layouts=minor_to_major(ctx.avals_in),
        result_layouts=minor_to_major(results),
        extra_attributes={
            "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(len(batch))}),
            "sdy.sharding_rule": _sharding_rule(batch, ctx.avals_in, results),
        },
    )
    return lowering(ctx, *operands, **encoded(attributes))


def _sharding_rule(batch: Shape, operands: Sequence[Any], results: Sequence[Any]) -> Any:
    """Ties the buffers' batch dimensions together, and leaves their tails free."""
    factor_sizes = list(batch)

    def name(factor: int) -> str:
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    def factors(aval: ShapedArray) -> str:
        names = []
        for axis, extent in enumerate(aval.shape):
            if axis < len(batch):
                names.append(name(axis))
            else:
                names.append(name(len(factor_sizes)))
                factor_sizes.append(extent)
        return f"[{', '.join(names)}]"

    inputs, outputs = (", ".join(map(factors, avals)) for avals in (operands, results))
    sizes = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(factor_sizes))
    return ir.Attribute.parse(f"#sdy.op_sharding_rule<({inputs})->({outputs}) {{{sizes}}}, custom>")


_call = Primitive("jax_gpuops_partitioned_call")
_call.multiple_results = True
# Under jax.ensure_compile_time_eval, a call whose operands are all constants runs at once.
_call.def_impl(lambda *operands, **params: jax.jit(partial(_call.bind, **params))(*operands))
_call.def_abstract_eval(lambda *operands, results, **params: results)
mlir.register_lowering(_call, _lower)
