"""Turns a pair of FFI handlers into a primitive that works under every JAX transformation."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from jax_gpuops._core import extension, widths
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Parameters, Signature
from jax_gpuops._primitives import kernel_call
from jax_gpuops._sharding import exchange, explicit, partitioner
from jax_gpuops._sharding.shard import Shard

# Operands or results by name. One that is variadic is a list.
Arrays = dict[str, Any]


class Op:
    """A kernel. It takes its operands and parameters as keywords, and returns its results by name.

    Args:
      name: the name under which C++ has registered it.
      signature: its operands, results and parameters.
      per_shard: maps a Shard, the shard's operands and the parameters to the shard's results. It
        runs only where XLA has split what the op reduces. Without one, the devices trade parts
        until each has whole slices. Everywhere else, each device just runs the kernel.

    Differentiating a float result is an error until `define_jvp`, `define_linear` or
    `define_constant` gives a rule. A `jax.custom_jvp` around the call would not do, since JAX
    0.10.2 drops one when it splits the body of a `scan`.
    """

    def __init__(
        self, name: str, signature: Signature, per_shard: Callable[..., Arrays] | None = None
    ) -> None:
        self.name, self.signature, self._per_shard = name, signature, per_shard
        self._jvp_rule: Callable[..., tuple[Arrays, Arrays]] | None = None
        self._program_for: Callable[[Call], Callable[..., Arrays] | None] = lambda call: None
        self._primitive = primitive = Primitive(extension.target_name(name))
        primitive.multiple_results = True
        primitive.def_impl(self._run_eagerly)
        primitive.def_abstract_eval(self._result_types)
        ad.primitive_jvps[primitive] = self._jvp
        batching.fancy_primitive_batchers[primitive] = self._batch
        self._register()
        self._jitted = functools.cache(
            lambda **params: jax.jit(functools.partial(primitive.bind, **params))
        )

    def __call__(self, **arguments: Any) -> Arrays:
        operands, counts, parameters = self.signature.flatten(arguments)
        call = self._call(operands, counts, parameters)
        return call.named_results(self._bind(call, operands))

    def define_jvp(self, rule: Callable[..., tuple[Arrays, Arrays]]) -> None:
        """`rule` maps the operands, their tangents and the parameters to the results and theirs.

        A tangent that is None, or left out, is zero. The loop may start with mapped dimensions. A
        rule that gets its results from this op, and uses only differentiable ops, serves every
        order.
        """
        self._jvp_rule = rule

    def define_constant(self) -> None:
        """Declares that no derivative flows through the op."""
        self.define_jvp(lambda primals, tangents, **parameters: (self(**primals, **parameters), {}))

    def define_linear(
        self, transpose: Callable[..., Mapping[str, Any]], fixed: Collection[str] = ()
    ) -> None:
        """Declares the op linear in its float operands. No derivative flows from the `fixed` ones.

        `transpose` maps the results' cotangents, the other operands and the parameters to the
        linear ones' cotangents. Those may span dimensions along which the operand is broadcast.
        """

        def is_linear(name: str, operand: Any) -> bool:
            arrays = operand if isinstance(operand, list) else [operand]
            return name not in fixed and any(map(_is_inexact, arrays))

        def jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
            results = self(**primals, **parameters)
            moving = {name: tangents[name] for name in primals if is_linear(name, primals[name])}
            if not jax.tree.leaves(moving):
                return results, {}
            filled = jax.tree.map(
                tangent_or_zeros, {name: primals[name] for name in moving}, moving
            )
            return results, self(**primals | filled, **parameters)

        def transposed(call: Call, **arrays: Any) -> Mapping[str, Any]:
            linear = {each.name for each in call.operands if is_linear(each.name, each)}
            given = {name: own for name, own in arrays.items() if name not in linear}
            return transpose(**given, **dict(call.parameters))

        self.define_jvp(jvp)
        self.define_transpose(transposed)

    def define_transpose(
        self, rule: Callable[..., Mapping[str, Any]], symbolic_zeros: bool = False
    ) -> None:
        """For an op that its JVP rule applies to tangents in some operands.

        `rule` maps the Call, the results' cotangents and the operands, of which those are None, to
        their cotangents. One that is left out is zero. With `symbolic_zeros`, so is one that it
        gets as None.
        """

        def given(cotangent: Any) -> Any:
            is_left_out = symbolic_zeros and isinstance(cotangent, ad.Zero)
            return None if is_left_out else ad.instantiate_zeros(cotangent)

        def transposed(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
            known = [None if ad.is_undefined_primal(each) else each for each in operands]
            types = [a.aval if ad.is_undefined_primal(a) else jax.typeof(a) for a in operands]
            call = Call(self.signature, operands=types, **params)
            with _x64_for(call):
                named = call.named_results([*map(given, cotangents)])
                pulled = rule(call, **named, **call.named_operands(known))
                each = {name: iter(jax.tree.leaves(own)) for name, own in pulled.items()}
                flat = [next(each[a.name]) if a.name in each else None for a in call.operands]
                return [
                    _fitted_to(own, aval) if a is None and own is not None else None
                    for own, a, aval in zip(flat, known, types, strict=True)
                ]

        ad.primitive_transposes[self._primitive] = transposed

    def define_program(self, choose: Callable[[Call], Callable[..., Arrays] | None]) -> None:
        """`choose` may give a JAX function that replaces the kernel, on one device's arrays."""
        self._program_for = choose

    def skip_if_unused(self, flag: str) -> None:
        """Has `jit` turn off a parameter when nothing uses the results that depend on it."""
        optional = {own.name for own in self.signature.results if own.when == flag}

        def without_dead_code(used: list[bool], *others: Any) -> tuple[list[bool], Any]:
            # Newer versions of JAX pass another argument before it.
            equation = others[-1]
            if not any(used):
                return [False] * len(equation.invars), None
            types = (each.aval for each in equation.invars)
            call = Call(self.signature, operands=types, **equation.params)
            stays = [each.name not in optional for each in call.results]
            if not any(u and not s for u, s in zip(used, stays, strict=True)):
                parameters = self.signature.checked(dict(call.parameters) | {flag: False})
                equation = equation.replace(
                    outvars=list(itertools.compress(equation.outvars, stays)),
                    params=equation.params | {"parameters": parameters},
                )
            return [True] * len(equation.invars), equation

        partial_eval.dce_rules[self._primitive] = without_dead_code

    def _register(self) -> None:
        mlir.register_lowering(self._primitive, self._lower)
        partitioner.register(self.name, lambda definition: (self.signature, self._on_shard))

    def _call(self, operands: Sequence[Any], counts: Sequence[int], parameters: Parameters) -> Call:
        return Call(self.signature, counts, parameters, map(jax.typeof, operands))

    def _bind(self, call: Call, operands: Sequence[Any]) -> Sequence[jax.Array]:
        results: Sequence[jax.Array] = self._primitive.bind(
            *explicit.aligned(call, operands), counts=call.counts, parameters=call.parameters
        )
        return results

    def _result_types(self, *operands: ShapedArray, **params: Any) -> list[ShapedArray]:
        return explicit.result_types(Call(self.signature, operands=operands, **params), operands)

    def _run_eagerly(self, *operands: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return self._jitted(**params)(*operands)

    def _jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        call = self._call(primals, **params)
        given = [
            None if isinstance(own, ad.Zero) or own.dtype == jax.dtypes.float0 else own
            for own in tangents
        ]
        has_floats = any(map(_is_inexact, call.results))
        if not has_floats or all(own is None for own in given):
            results, pushed = self._bind(call, primals), call.flat_results({})
        elif self._jvp_rule:
            with _x64_for(call):
                named = self._jvp_rule(
                    call.named_operands(primals),
                    call.named_operands(given),
                    **dict(call.parameters),
                )
            results, pushed = map(call.flat_results, named)
        else:
            raise NotImplementedError(
                f"jax_gpuops ({self.name}) has no differentiation rule for its float results. "
                "Give it one with jax.custom_jvp or jax.custom_vjp. If their derivative is not "
                "needed, put jax.lax.stop_gradient on its arguments."
            )
        return results, [
            ad.Zero(jax.typeof(result).to_tangent_aval()) if own is None else own
            for result, own in zip(results, pushed, strict=True)
        ]

    def _batch(
        self, axis: Any, operands: Any, dimensions: Any, **params: Any
    ) -> tuple[Any, list[int | None]]:
        def at_front(operand: Any, dimension: int | None) -> Any:
            if dimension is None and self.signature.broadcasts:
                return jax.lax.expand_dims(operand, [0])
            return batching.bdim_at_front(
                operand, dimension, axis.size, mesh_axis=axis.explicit_mesh_axis
            )

        is_mapped = any(dimension is not None for dimension in dimensions)
        if is_mapped:
            operands = list(map(at_front, operands, dimensions))
        results = self._bind(self._call(operands, **params), operands)
        return results, [0 if is_mapped else None] * len(results)

    def _lower(self, ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> list[Any]:
        call = Call(self.signature, operands=ctx.avals_in, **params)
        platforms = ctx.platforms or ctx.module_context.platforms
        if partitioner.takes(ctx, self.name, call):
            name, definition = self._for_partitioner(platforms, call)
            results = partitioner.lower(ctx, name, call, operands, definition)
        elif program := self._local_program(platforms, call):
            with self._tracing():
                results = kernel_call.lower_program(ctx, program, operands)
        else:
            results = kernel_call.lower(ctx, self.name, call, operands, partitioner.has_peers(ctx))
        return explicit.constrained(ctx, results, ctx.avals_out)

    # A user's kernel has its own of these three.

    def _for_partitioner(self, platforms: Sequence[str], call: Call) -> tuple[str, Any]:
        """The name under which it has been registered, and what else it needs to find the op."""
        extension.require_kernels(self.name, *platforms)
        return self.name, None

    def _local_program(self, platforms: Sequence[str], call: Call) -> Callable[..., Any] | None:
        """Any function of one device's operands that stands in the built-in kernel's place."""
        extension.require_kernels(self.name, *platforms)
        if not (program := self._program_for(call)):
            return None

        def flat(*arrays: Any) -> list[Any]:
            with jax.numpy_dtype_promotion("standard"), jax.numpy_rank_promotion("allow"):
                named = program(**call.named_operands(arrays), **dict(call.parameters))
            return call.flat_results(named)

        return flat

    def _tracing(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()

    def _on_shard(self, shard: Shard, **arguments: Any) -> Arrays:
        if not shard.is_split:
            return self(**arguments)
        if self._per_shard:
            return self._per_shard(shard, **arguments)
        return exchange.on_whole_slices(shard, self, **arguments)


def tangent_or_zeros(primal: Any, tangent: Any, dtype: Any = None) -> Any:
    """For a JVP rule, in which None stands for zero. It has the primal's dtype, or this one."""
    if tangent is None:
        return jnp.zeros_like(primal, dtype)
    return tangent if dtype is None else tangent.astype(dtype)


def _x64_for(call: Call) -> Any:
    """A rule may run after the public function has returned, and has turned x64 off again."""
    return widths.x64_for([*call.operands, *call.results])


def _is_inexact(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.inexact))


def _fitted_to(cotangent: Any, aval: ShapedArray) -> Any:
    """Sums it where the operand is broadcast, and repeats it where only the operand is not."""
    axes = tuple(i for i, extent in enumerate(aval.shape) if extent == 1 != cotangent.shape[i])
    summed = cotangent.sum(axes, keepdims=True) if axes else cotangent
    if summed.shape != aval.shape:
        summed = jnp.broadcast_to(summed, aval.shape)
    is_alike = jax.typeof(summed).sharding.spec == aval.sharding.spec
    return summed if is_alike else jax.reshard(summed, aval.sharding)
