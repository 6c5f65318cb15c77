"""FFI calls that reach other PEs. Each device makes every one of them, in the program's order.

They share an ordered effect. So a token runs through them all, and JAX drops and repeats none.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from jax_gpuops._core import extension, jax_internals
from jax_gpuops._primitives import custom_call
from jax_gpuops._sharding import partitioner


def call(
    label: str,
    name: str,
    operands: Mapping[str, Sequence[Any]],
    types: Mapping[str, Sequence[ShapedArray]],
    parameters: Mapping[str, Any],
) -> list[jax.Array]:
    """As `call_handler`, on one device's arrays. `label` is what the user has called."""
    bind = functools.partial(_primitive.bind, label=label)
    results = custom_call.call_handler(name, operands, types, parameters, bind=bind)
    # Whatever the operands are, each PE's memory is its own.
    axes = jax.sharding.get_abstract_mesh().manual_axes
    return [jax.lax.pcast(own, axes, to="varying") if axes else own for own in results]


def _types(*operands: Any, types: Sequence[ShapedArray], **params: Any) -> Any:
    mesh = jax.sharding.get_abstract_mesh()
    whole = jax.NamedSharding(mesh, jax.P())
    return [own.update(sharding=whole) for own in types], {jax_internals.ordered_effect()}


def _run_eagerly(*operands: Any, **params: Any) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_primitive.bind, **params))(*operands)


def _lower(ctx: mlir.LoweringRuleContext, *operands: Any, label: str, **params: Any) -> Any:
    if ctx.module_context.lowering_parameters.for_export:
        raise NotImplementedError(
            f"{label} cannot be exported, since it belongs to this job's NVSHMEM. Call it outside "
            "the exported function."
        )
    _require_cuda(label, ctx.platforms or ctx.module_context.platforms)
    is_local = not partitioner.may_split(ctx)
    if (operands or ctx.avals_out) and not is_local:
        raise ValueError(
            f"{label} works on one GPU's arrays, but this program spans several. Call it inside "
            "jax.shard_map, over all axes of the mesh."
        )
    effect, token = jax_internals.ordered_effect(), jax_internals.token_type()
    own = ctx.replace(avals_in=[*ctx.avals_in, token], avals_out=[*ctx.avals_out, token])
    # XLA refuses to replicate a side effect. The token is enough, as the program returns it.
    *results, after = custom_call.lower(
        own, *operands, ctx.tokens_in.get(effect), **params, has_side_effect=is_local
    )
    ctx.set_tokens_out(ctx.tokens_in.update_tokens(mlir.TokenSet({effect: after})))
    return results


def _require_cuda(label: str, platforms: Sequence[str]) -> None:
    if others := set(platforms) - {"cuda"}:
        raise NotImplementedError(
            f"{label} runs on CUDA only, not on {min(others)}. Put the arrays on the GPU."
        )
    extension.require_kernels(label, "cuda")


def _refuse_vmap(*arguments: Any, label: str, **params: Any) -> Any:
    raise NotImplementedError(
        f"{label} cannot run under vmap, since the whole batch would share one symmetric memory. "
        "Give the buffer a batch dimension, or use jax.lax.map."
    )


def refuse_jvp(*arguments: Any, label: str, **params: Any) -> Any:
    raise NotImplementedError(
        f"no derivative can follow {label} through symmetric memory. Give the whole exchange one "
        "with jax.custom_vjp, or put jax.lax.stop_gradient on the arguments."
    )


def _refuse_splitting(*arguments: Any, label: str, **params: Any) -> Any:
    """To differentiate a loop, JAX before 0.12 splits off what is the same in every round."""
    raise NotImplementedError(
        f"JAX {jax.__version__} might move {label} out of a loop that is being differentiated. "
        "Upgrade to JAX 0.12.2, or keep the loop out of the differentiated function."
    )


_primitive = Primitive("jax_gpuops_ordered_call")
_primitive.multiple_results = True
_primitive.def_impl(_run_eagerly)
_primitive.def_effectful_abstract_eval(_types)
batching.fancy_primitive_batchers[_primitive] = _refuse_vmap
ad.primitive_jvps[_primitive] = refuse_jvp
partial_eval.custom_partial_eval_rules[_primitive] = _refuse_splitting
mlir.register_lowering(_primitive, _lower)
