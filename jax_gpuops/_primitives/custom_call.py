"""A primitive that is one FFI call. Unlike `jax.ffi.ffi_call`, it takes any attributes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import mlir

from jax_gpuops._core.extension import target_name
from jax_gpuops._primitives import kernel_call


def custom_call(
    target: str,
    operands: Sequence[Any],
    types: Sequence[ShapedArray],
    attributes: Mapping[str, Any],
    updated: Sequence[int] = (),
    bind: Callable[..., Sequence[jax.Array]] | None = None,
) -> list[jax.Array]:
    """The first results take over the memory of the `updated` operands.

    `bind` is that of another primitive, which ends in `lower`.
    """
    bind = bind or _primitive.bind
    # A function can be hashed, as a primitive's parameters must be.
    own = {"types": (*types,), "updated": (*updated,), "made": lambda: attributes}
    return list(bind(*operands, target=target, **own))


def call_handler(
    name: str,
    operands: Mapping[str, Sequence[Any]],
    types: Mapping[str, Sequence[ShapedArray]],
    parameters: Mapping[str, Any],
    rank: int = 0,
    bind: Callable[..., Sequence[jax.Array]] | None = None,
) -> list[jax.Array]:
    """Calls one of our own handlers, which finds its buffers by name, "updated" among them."""
    sides = operands, types
    counts = [{key: len(some) for key, some in side.items()} for side in sides]
    arrays, results = ([each for some in side.values() for each in some] for side in sides)
    names = [key for key, some in operands.items() for _ in some]
    updated = [i for i, key in enumerate(names) if key == "updated"]
    aliases = {operand: i for i, operand in enumerate(updated)}
    attributes = kernel_call.attributes(rank, counts[0], counts[1], parameters, aliases)
    return custom_call(target_name(name), arrays, results, attributes, updated, bind)


def lower(
    ctx: mlir.LoweringRuleContext,
    *operands: Any,
    target: str,
    types: Any,
    updated: Sequence[int],
    made: Any,
    **options: Any,
) -> Any:
    attributes = {name: mlir.ir_attribute(value) for name, value in made().items()}
    options["operand_output_aliases"] = {operand: i for i, operand in enumerate(updated)}
    return jax.ffi.ffi_lowering(target, backend_config=attributes, **options)(ctx, *operands)


_primitive = Primitive("jax_gpuops_custom_call")
_primitive.multiple_results = True
_primitive.def_abstract_eval(lambda *operands, types, **rest: types)
mlir.register_lowering(_primitive, lower)
