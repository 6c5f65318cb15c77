"""Lowers a call on several devices, and later gives XLA the program of one shard.

XLA propagates shardings through the call by its rule, and then asks `_partition` what to run.
"""

import contextvars
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir import ir, refine_polymorphic_shapes
from jax.interpreters import mlir

from jax_gpuops._core import jax_internals
from jax_gpuops._core.call import Buffer, Call
from jax_gpuops._core.extension import PARTITIONED_TARGET
from jax_gpuops._core.isolation import in_isolation
from jax_gpuops._core.signature import Signature
from jax_gpuops._sharding import configuration, explicit, layout
from jax_gpuops._sharding.layout import Layout
from jax_gpuops._sharding.shard import Shard

# In a partly manual shard_map, XLA numbers the devices of a manual shard as the first result's
# sharding orders them. A scalar in that place keeps them in the mesh's order.
_ANCHOR = ShapedArray((), np.bool_)

# Maps the `definition` that was lowered to a signature, and to the per-shard program. That maps a
# Shard and the arguments on it to the results.
Resolver = Callable[[Any], tuple[Signature, Callable[..., dict[str, Any]]]]
_ops: dict[str, Resolver] = {}
# JAX lowers a per-shard program as if it were for one device.
_lowers_a_shard = contextvars.ContextVar("lowers_a_shard", default=False)


def register(name: str, resolver: Resolver) -> None:
    if name in _ops:
        raise ValueError(f"there is an op named {name} already")
    _ops[name] = resolver


def takes(ctx: mlir.LoweringRuleContext, name: str, call: Call) -> bool:
    """Whether XLA may split the call. If not, the kernel serves as it is."""
    is_empty = 0 in call.loop or all(0 in result.shape for result in call.results)
    if is_empty or not may_split(ctx):
        return False
    problem = f"jax_gpuops ({name}) cannot take sharded arguments"
    if _missing_hook:
        raise RuntimeError(
            f"{problem}, since JAX {jax.__version__} lacks a hook that it needs. Upgrade "
            "jax_gpuops, go back to an earlier JAX, or make the call inside jax.shard_map."
        ) from _missing_hook
    if not jax.config.jax_use_shardy_partitioner:  # type: ignore[attr-defined, unused-ignore]
        raise RuntimeError(f"{problem} with Shardy off. Leave jax_use_shardy_partitioner on.")
    return True


def may_split(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether some of the program's devices are along an axis that is not manual."""
    shape, manual = _mesh(ctx)
    return any(n != 1 for axis, n in enumerate(shape) if axis not in manual)


def has_peers(ctx: mlir.LoweringRuleContext) -> bool:
    """Whether the program runs on several devices, which may then wait for each other."""
    return _lowers_a_shard.get() or math.prod(_mesh(ctx)[0]) > 1


def lower(
    ctx: mlir.LoweringRuleContext,
    name: str,
    call: Call,
    operands: Sequence[Any],
    definition: Any = None,
) -> Any:
    """`definition` is plain data that tells apart the ops of one name."""
    platform = (ctx.platforms or ctx.module_context.platforms)[0]
    lowering = jax.ffi.ffi_lowering(
        PARTITIONED_TARGET,
        api_version=2,
        backend_config=configuration.encode(name, definition, call, platform, *_mesh(ctx)),
        skip_ffi_layout_processing=True,
        extra_attributes=_rule_attributes(call),
    )
    operands = explicit.constrained(ctx, operands, ctx.avals_in)
    return lowering(ctx.replace(avals_out=[_ANCHOR, *ctx.avals_out]), *operands)[1:]


def _mesh(ctx: mlir.LoweringRuleContext) -> tuple[list[int], list[int]]:
    """Its shape, and which of its axes are manual. Outside `shard_map` one axis will do."""
    context: Any = ctx.module_context.axis_context
    if not isinstance(context, mlir.SPMDAxisContext):
        return [context.num_devices], []
    names = context.mesh.axis_names
    return list(context.mesh.axis_sizes), sorted(map(names.index, context.manual_axes))


def _rule_attributes(call: Call) -> dict[str, Any]:
    rule = _sharding_rule(call)
    sizes = (n for each in (*call.operands, *call.results) for n in each.shape)
    if all(isinstance(n, int) for n in sizes):
        return {"sdy.sharding_rule": ir.Attribute.parse(rule)}
    # Shardy refuses a rule on symbolic shapes. As text, it reaches XLA anyway.
    return {"mhlo.frontend_attributes": mlir.ir_attribute({"xla.sdy.sharding_rule": rule})}


def _sharding_rule(call: Call) -> str:
    """Buffers share a factor for each loop dimension that they span, and each common core one."""
    # A rule cannot hold a symbolic size, and no factor is ever divided, so any other will do.
    sizes = [n if isinstance(n, int) else 2 for n in call.loop]

    def name(factor: int) -> str:
        return chr(ord("i") + factor) if factor < 18 else f"z_{factor - 17}"

    spanned = [axis for axis in call.axes if call.loop[axis] != 1]
    traded: dict[str, int] = {}
    of_buffers: list[list[int]] = []
    for buffer in (*call.operands, *call.results):
        own, names = [], {axis: name for name, axis in buffer.traded}
        for axis, extent in enumerate(buffer.shape):
            if axis < len(call.loop) and extent == call.loop[axis]:
                own.append(axis)
            elif axis >= len(call.loop) and buffer.spread and spanned:
                own.append(spanned[0])
            elif axis >= len(call.loop) and buffer.like is not None:
                own.append(of_buffers[buffer.like][axis])
            else:
                own.append(
                    traded.setdefault(names[axis], len(sizes)) if axis in names else len(sizes)
                )
            if own[-1] == len(sizes):
                sizes.append(extent if isinstance(extent, int) else 2)
        of_buffers.append(own)

    lists = [f"[{', '.join(map(name, own))}]" for own in of_buffers]
    operands = ", ".join(lists[: len(call.operands)])
    results = ", ".join(["[]", *lists[len(call.operands) :]])
    listed = ", ".join(f"{name(factor)}={size}" for factor, size in enumerate(sizes))
    rule = f"({operands})->({results})" + (f" {{{listed}}}" if sizes else "")
    return f"#sdy.op_sharding_rule<{rule}, custom>"


def _decoded(text: str | bytes, operand_shapes: Sequence[Any], result_shape: Any) -> Call:
    own = configuration.decode(text)
    results = [each.dimensions() for each in result_shape.tuple_shapes()[1:]]
    sizes = {name: results[index][axis] for name, (index, axis) in own.symbolic.items()}
    signature, _ = _ops[own.op](own.definition)
    types = [ShapedArray(each.dimensions(), each.numpy_dtype()) for each in operand_shapes]
    return Call(signature, tuple(own.counts), signature.checked(own.parameters | sizes), types)


def _partition(
    operand_shapes: Sequence[Any],
    operand_shardings: Sequence[Any],
    result_shape: Any,
    result_sharding: Any,
    text: str | bytes,
) -> tuple[bytes, list[Any], Any]:
    """Returns the program, and the shardings in which it takes operands and gives results."""
    call = _decoded(text, operand_shapes, result_shape)
    count = len(call.operands)
    proposed = [*operand_shardings, *result_sharding.tuple_elements()[1:]]
    ranks = [len(buffer.shape) for buffer in (*call.operands, *call.results)]
    given = list(itertools.starmap(layout.from_hlo, zip(proposed, ranks, strict=True)))
    loop, chosen = layout.choose(call, given)
    # Replicas in another order would cost a collective, so what is good as it is stays.
    shardings = [
        sharding if old == new and any(new) else layout.to_hlo(new)
        for sharding, old, new in zip(proposed, given, chosen, strict=True)
    ]
    program = _program(text, tuple(call.operands), call.parameters, loop, tuple(chosen))
    hlo, _ = jax_internals.sharding_classes()
    results = hlo.tuple_sharding(result_shape, [hlo.replicate(), *shardings[count:]])
    return program, shardings[:count], results


@functools.lru_cache(256)
def _program(
    text: str | bytes,
    operands: Sequence[Buffer],
    parameters: Any,
    loop: Layout,
    layouts: Sequence[Layout],
) -> bytes:
    own = configuration.decode(text)
    signature, on_shard = _ops[own.op](own.definition)
    call = Call(signature, tuple(own.counts), parameters, operands)
    shard = Shard(call, loop, layouts, own.partitions)
    local = [
        (layout.local_shape(buffer.shape, each), buffer.dtype)
        for buffer, each in zip([*operands, *call.results], layouts, strict=True)
    ]

    def program(*arrays: jax.Array) -> list[Any]:
        named = on_shard(shard, **call.named_operands(arrays), **dict(parameters))
        results = call.flat_results(named)
        found = [None if each is None else (each.shape, each.dtype) for each in results]
        if found != local[len(operands) :]:
            raise TypeError(f"a shard of {own.op} must give {local[len(operands) :]}, not {found}")
        return [False, *results]

    def lowered() -> bytes:
        _lowers_a_shard.set(True)
        arguments = itertools.starmap(jax.ShapeDtypeStruct, local[: len(operands)])
        traced = jax.jit(program, keep_unused=True).trace(*arguments)
        module: Any = traced.lower(lowering_platforms=(own.platform,)).compiler_ir()
        bytecode = mlir.module_to_bytecode(module)
        # It may call an export with symbolic shapes, which JAX resolves only in what it compiles.
        types = (own.attributes["function_type"] for own in module.body if own.regions)
        is_symbolic = any("?" in str(own) for own in types)
        return refine_polymorphic_shapes(bytecode) if is_symbolic else bytecode

    return in_isolation(lowered, x64=True)


_missing_hook: Exception | None = None
try:
    jax_internals.sharding_classes()
    jax_internals.register_partitioner(PARTITIONED_TARGET, _partition)
except (ImportError, AttributeError, TypeError) as error:
    _missing_hook = error
