"""The custom call that XLA's partitioner may split along its leading dimensions."""

from collections.abc import Sequence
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
    batch: Shape,
    attributes: Attributes,
) -> Sequence[jax.Array]:
    outputs: Sequence[jax.Array] = _call.bind(
        *operands, name=name, results=tuple(results), batch=batch, attributes=attributes
    )
    return outputs


def _lower(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    name: str,
    results: Sequence[ShapedArray],
    batch: Shape,
    attributes: Attributes,
) -> Any:
    extra = {
        "mhlo.frontend_attributes": mlir.ir_attribute({"num_batch_dims": str(len(batch))}),
        "sdy.sharding_rule": _sharding_rule(batch, ctx.avals_in, results),
    }
    lowering = jax.ffi.ffi_lowering(target_name(name), extra_attributes=extra)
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
_call.def_abstract_eval(lambda *operands, results, **params: results)
mlir.register_lowering(_call, _lower)
