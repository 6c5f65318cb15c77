"""Lowers a call to its FFI handler. ffi/runtime/call.h reads what this writes."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.interpreters import mlir

from jax_gpuops._core.call import Call
from jax_gpuops._core.extension import target_name


def lower(ctx: mlir.LoweringRuleContext, name: str, call: Call, operands: Sequence[Any]) -> Any:
    signature, rank = call.signature, len(call.loop)
    names, counts = [own.name for own in signature.results], list(call.result_counts)
    types = list(ctx.avals_out)
    if signature.workspace:
        names.append("workspace")
        counts.append(1)
        types.append(ShapedArray((1,) * rank + (signature.workspace(call),), np.uint8))
    results = jax.ffi.ffi_lowering(target_name(name))(
        ctx.replace(avals_out=types),
        *operands,
        loop_rank=np.int64(rank),
        operands=_ranges([own.name for own in signature.all_operands], call.counts),
        results=_ranges(names, counts),
        # A handler reads symbolic sizes from its buffers.
        parameters={
            name: _attribute(value)
            for name, value in call.parameters
            if not jax.export.is_symbolic_dim(value)
        },
    )
    return results[: len(call.results)]


def _ranges(names: Sequence[str], counts: Sequence[int]) -> dict[str, Any]:
    firsts = itertools.accumulate(counts, initial=0)
    return dict(zip(names, map(_attribute, zip(firsts, counts, strict=False)), strict=True))


def _attribute(value: Any) -> Any:
    if isinstance(value, str | np.dtype):
        return str(value)
    return np.array(value, {bool: np.bool_, float: np.float64}.get(type(value), np.int64))[()]
