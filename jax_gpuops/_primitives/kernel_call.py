"""Lowers a call to its FFI handler. ffi/runtime/call.h reads what this writes."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_gpuops._core.call import Buffer, Call
from jax_gpuops._core.extension import target_name


def lower(
    ctx: mlir.LoweringRuleContext, name: str, call: Call, operands: Sequence[Any], preloads: bool
) -> Any:
    signature, rank = call.signature, len(call.loop)
    operand_counts = dict(zip((a.name for a in signature.all_operands), call.counts, strict=True))
    counts = dict(zip((own.name for own in signature.results), call.result_counts, strict=True))
    types = list(ctx.avals_out)
    if signature.workspace:
        counts["workspace"] = 1
        types.append(ShapedArray((1,) * rank + (signature.workspace(call),), np.uint8))
    # A handler reads symbolic sizes from its buffers.
    known = {key: value for key, value in call.parameters if not jax.export.is_symbolic_dim(value)}
    aliases: dict[int, int] = {}
    for own in signature.results:
        updated = (i for i, each in enumerate(call.operands) if each.name == own.updates)
        updating = (i for i, each in enumerate(call.results) if each.name == own.name)
        aliases |= dict(zip(updated, updating, strict=False))
    operands = [
        _reordered(ctx, _as_stored, call.results[aliases[i]], own) if i in aliases else own
        for i, own in enumerate(operands)
    ]
    results = jax.ffi.ffi_lowering(target_name(name, preloads), operand_output_aliases=aliases)(
        ctx.replace(avals_out=types),
        *operands,
        **attributes(rank, operand_counts, counts, known, aliases),
    )
    return [_reordered(ctx, _as_declared, *own) for own in zip(call.results, results, strict=False)]


def _as_stored(array: jax.Array, axes: list[int]) -> jax.Array:
    return array.transpose(axes).reshape(array.shape)


def _as_declared(array: jax.Array, axes: list[int]) -> jax.Array:
    return array.reshape([array.shape[axis] for axis in axes]).transpose(np.argsort(axes))


def _reordered(ctx: mlir.LoweringRuleContext, reorder: Any, result: Buffer, value: Any) -> Any:
    """XLA cancels a transposition with the next one, whereas a layout would cost a copy."""
    if (axes := result.stored_axes()) is None:
        return value
    types = [ShapedArray(result.shape, result.dtype)]
    own = ctx.replace(avals_in=types, avals_out=types)
    return lower_program(own, lambda array: [reorder(array, axes)], [value])[0]


def lower_program(
    ctx: mlir.LoweringRuleContext, program: Callable[..., Any], operands: Sequence[Any]
) -> Any:
    """Lowers a JAX function in a kernel's place. It sees this device's arrays, and no mesh.

    It has x64 on, unless the module has symbolic sizes, whose width is fixed.
    """

    def unsharded(types: Sequence[Any]) -> list[ShapedArray]:
        return [ShapedArray(each.shape, each.dtype) for each in types]

    plain = ctx.replace(
        avals_in=unsharded(ctx.avals_in), avals_out=unsharded(ctx.avals_out), primitive=None
    )
    no_mesh = jax.sharding.AbstractMesh((), ())
    wide = contextlib.nullcontext() if ctx.dim_var_values else jax.enable_x64(True)
    with jax.sharding.use_abstract_mesh(no_mesh), jax.disable_jit(False), wide:
        return mlir.lower_fun(program, multiple_results=True)(plain, *operands)


def attributes(
    rank: int,
    operands: Mapping[str, int],
    results: Mapping[str, int],
    parameters: Mapping[str, Any],
    aliases: Mapping[int, int],
) -> dict[str, Any]:
    """`operands` and `results` give the number of buffers under each name, in order. `aliases`
    has the result that updates each of some operands.
    """
    pairs = {"aliases": _attribute([*itertools.chain(*aliases.items())])} if aliases else {}
    return pairs | {
        "loop_rank": np.int64(rank),
        "operands": _ranges(operands),
        "results": _ranges(results),
        "parameters": {name: _attribute(value) for name, value in parameters.items()},
    }


def _ranges(counts: Mapping[str, int]) -> dict[str, Any]:
    firsts = itertools.accumulate(counts.values(), initial=0)
    return {name: _attribute((next(firsts), count)) for name, count in counts.items()}


def _attribute(value: Any) -> Any:
    if isinstance(value, bytes):
        return value
    if isinstance(value, str | np.dtype):
        return str(value)
    return np.array(value, {bool: np.bool_, float: np.float64}.get(type(value), np.int64))[()]
