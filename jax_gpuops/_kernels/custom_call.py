"""A primitive that is one FFI call. Unlike `jax.ffi.ffi_call`, it takes any attributes."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir


def custom_call(
    target: str,
    operands: Sequence[Any],
    types: Sequence[ShapedArray],
    attributes: Mapping[str, Any],
) -> list[jax.Array]:
    # A function can be hashed, as a primitive's parameters must be.
    return list(_primitive.bind(*operands, target=target, types=(*types,), made=lambda: attributes))


def _lower(
    ctx: mlir.LoweringRuleContext, *operands: Any, target: str, types: Any, made: Any
) -> Any:
    attributes = {name: mlir.ir_attribute(value) for name, value in made().items()}
    return jax.ffi.ffi_lowering(target, backend_config=attributes)(ctx, *operands)


_primitive = Primitive("jax_gpuops_custom_call")
_primitive.multiple_results = True
_primitive.def_abstract_eval(lambda *operands, types, **rest: types)
mlir.register_lowering(_primitive, _lower)
