"""Turns a pair of FFI handlers into a primitive that works under every JAX transformation."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_gpuops._core import extension, kernel_call
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Parameters, Signature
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

    def define_linear(self, transpose: Callable[..., Mapping[str, Any]]) -> None:
        """Declares the op linear. `transpose` maps the results' cotangents to the operands'."""

        def jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
            filled = jax.tree.map(
                lambda primal, own: jnp.zeros_like(primal) if own is None else own,
                primals,
                tangents,
            )
            return self(**primals, **parameters), self(**filled, **parameters)

        def transposed(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
            types = (a.aval if ad.is_undefined_primal(a) else jax.typeof(a) for a in operands)
            call = Call(self.signature, operands=types, **params)
            named = call.named_results([*map(ad.instantiate_zeros, cotangents)])
            parameters = dict(call.parameters)
            pulled = self.signature.flatten({**transpose(**named, **parameters), **parameters})[0]
            pairs = zip(pulled, operands, strict=True)
            return [value if ad.is_undefined_primal(operand) else None for value, operand in pairs]

        self.define_jvp(jvp)
        ad.primitive_transposes[self._primitive] = transposed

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
        has_floats = any(jnp.issubdtype(each.dtype, jnp.inexact) for each in call.results)
        if not has_floats or all(own is None for own in given):
            results, pushed = self._bind(call, primals), call.flat_results({})
        elif self._jvp_rule:
            named = self._jvp_rule(
                call.named_operands(primals), call.named_operands(given), **dict(call.parameters)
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
        for platform in ctx.platforms or ctx.module_context.platforms:
            extension.require_kernels(self.name, platform)
        call = Call(self.signature, operands=ctx.avals_in, **params)
        lower = partitioner.lower if partitioner.takes(ctx, self.name, call) else kernel_call.lower
        return explicit.constrained(ctx, lower(ctx, self.name, call, operands), ctx.avals_out)

    def _on_shard(self, shard: Shard, **arguments: Any) -> Arrays:
        if not shard.is_split:
            return self(**arguments)
        if self._per_shard:
            return self._per_shard(shard, **arguments)
        return exchange.on_whole_slices(shard, self, **arguments)
