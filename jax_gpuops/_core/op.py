"""Turns a pair of FFI handlers into a primitive that works under every JAX transformation."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_gpuops._core import extension, partition
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid

JvpRule = Callable[..., tuple[Sequence[jax.Array], Sequence[jax.Array | None]]]


class Op:
    """A kernel, called with operands that line up with one frame (see frame.py).

    Args:
      name: the op's `kName` in C++.
      results: maps the frame, the operands' types and the parameters to the results' types.
      broadcasts: whether the kernel reads broadcast operands. If not, they are expanded for it.
      workspace: like `results`, for buffers that only the kernel sees.
      sharded: maps a Grid, the operands and the parameters to the results, on several devices.
        Only an op whose results do not span the frame needs one.

    Keyword parameters of a call reach the handler as integer attributes. `tail_rank` tells how many
    of the first operand's dimensions are a tail. Differentiating a float result is an error until
    `define_jvp`, `define_linear` or `define_constant` gives a rule. A `jax.custom_jvp` around the
    call would not do, since JAX 0.10.2 drops one when it splits the body of a `scan`.
    """

    def __init__(
        self,
        name: str,
        results: Callable[..., Sequence[ShapedArray]],
        *,
        broadcasts: bool = True,
        workspace: Callable[..., Sequence[ShapedArray]] = lambda *_, **params: (),
        sharded: Callable[..., Sequence[jax.Array]] | None = None,
    ) -> None:
        self._name = name
        self._workspace = workspace
        self._sharded = sharded or self.on_grid
        self._results = results
        self._broadcasts = broadcasts
        self._jvp_rule: JvpRule | None = None
        self._primitive = primitive = Primitive(extension.target_name(name))
        primitive.multiple_results = True
        primitive.def_impl(self._run_eagerly)
        primitive.def_abstract_eval(self._result_types)
        ad.primitive_jvps[primitive] = self._jvp
        batching.fancy_primitive_batchers[primitive] = self._batch
        mlir.register_lowering(primitive, self._lower)
        self._jitted = functools.cache(
            lambda **params: jax.jit(functools.partial(primitive.bind, **params))
        )

    def __call__(self, *operands: Any, **params: Any) -> Sequence[jax.Array]:
        operands = _vary_alike(operands)
        if not self._broadcasts:
            operands = _shard_alike(operands)
        results: Sequence[jax.Array] = self._primitive.bind(*operands, **params)
        return results

    def define_jvp(self, rule: JvpRule) -> None:
        """`rule` maps the operands, their tangents and the parameters to the results and theirs.

        None stands for a zero tangent. The frame may start with mapped dimensions. A rule that gets
        its results from this op, and uses only differentiable ops, serves every order.
        """
        self._jvp_rule = rule

    def define_constant(self) -> None:
        """Declares that no derivative flows through the op."""

        def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
            results = self(*primals, **params)
            return results, [None] * len(results)

        self.define_jvp(jvp)

    def define_linear(self, transpose: Callable[..., Sequence[Any]]) -> None:
        """Declares the op linear. `transpose` maps the results' cotangents to the operands'."""

        def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
            pairs = zip(primals, tangents, strict=True)
            filled = (jnp.zeros_like(primal) if own is None else own for primal, own in pairs)
            return self(*primals, **params), self(*filled, **params)

        def transposed(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
            pulled = transpose(*map(ad.instantiate_zeros, cotangents), **params)
            pairs = zip(pulled, operands, strict=True)
            return [value if ad.is_undefined_primal(operand) else None for value, operand in pairs]

        self.define_jvp(jvp)
        ad.primitive_transposes[self._primitive] = transposed

    def on_grid(self, grid: Grid, *operands: jax.Array, **params: Any) -> list[jax.Array]:
        """Runs the kernel on each shard. The results have cells where they do not span."""
        located = params.pop("located", False)
        results = self._results(grid.frame, *map(jax.typeof, operands), **params)
        return grid.call(self._name, operands, results, located=located, **params)

    def _result_types(self, *operands: ShapedArray, **params: Any) -> Sequence[ShapedArray]:
        return self._results(Frame.of(operands, params.get("tail_rank", 0)), *operands, **params)

    def _run_eagerly(self, *operands: Any, **params: Any) -> Any:
        with jax.disable_jit(False):
            return self._jitted(**params)(*operands)

    def _jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        types = self._result_types(*map(jax.typeof, primals), **params)
        given = [
            None if isinstance(own, ad.Zero) or own.dtype == jax.dtypes.float0 else own
            for own in tangents
        ]
        has_floats = any(jnp.issubdtype(aval.dtype, jnp.inexact) for aval in types)
        pushed: Sequence[Any] = [None] * len(types)
        if not has_floats or all(own is None for own in given):
            results = self(*primals, **params)
        elif self._jvp_rule:
            results, pushed = self._jvp_rule(primals, given, **params)
        else:
            raise NotImplementedError(
                f"jax_gpuops ({self._name}) has no differentiation rule for its float results. If "
                "their derivative is not needed, put jax.lax.stop_gradient on its arguments."
            )
        pairs = zip(types, pushed, strict=True)
        return results, [ad.Zero(a.to_tangent_aval()) if own is None else own for a, own in pairs]

    def _batch(
        self, axis: Any, operands: Any, dimensions: Any, **params: Any
    ) -> tuple[Any, list[int | None]]:
        if all(dimension is None for dimension in dimensions):
            results = self(*operands, **params)
            return results, [None] * len(results)

        def at_front(operand: Any, dimension: int | None) -> Any:
            if dimension is None and self._broadcasts:
                return jax.lax.expand_dims(operand, [0])
            return batching.bdim_at_front(
                operand, dimension, axis.size, mesh_axis=axis.explicit_mesh_axis
            )

        results = self(*map(at_front, operands, dimensions), **params)
        return results, [0] * len(results)

    def _lower(self, ctx: mlir.LoweringRuleContext, *operands: Any, **params: Any) -> list[Any]:
        for platform in ctx.platforms or ctx.module_context.platforms:
            extension.require_kernels(self._name, platform)
        avals: Sequence[Any] = ctx.avals_in
        frame = Frame.of(avals, params.get("tail_rank", 0))
        grid = Grid(frame, partition.auto_devices(ctx, frame))
        is_split = grid.auto_devices * math.prod(frame.shards) > 1
        if is_split and 0 not in frame.shape and (frame.rank or "tail_rank" in params):
            sharded = functools.partial(self._sharded, **params)
            return partition.lower_sharded(ctx, grid, operands, sharded)
        workspace = self._workspace(frame, *avals, **params)
        return partition.lower_whole(ctx, self._name, frame, operands, workspace, params)


def _vary_alike(operands: Sequence[Any]) -> tuple[Any, ...]:
    """Inside `shard_map`, makes each operand vary over every mesh axis that any of them does."""
    varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
    union = frozenset().union(*varying)
    return tuple(
        operand
        if own == union
        else jax.lax.pcast(operand, tuple(sorted(union - own)), to="varying")
        for operand, own in zip(operands, varying, strict=True)
    )


def _shard_alike(operands: Sequence[Any]) -> tuple[Any, ...]:
    """Reshards in the open, so that autodiff gives each cotangent its operand's sharding."""
    types = [jax.typeof(operand) for operand in operands]
    frame = Frame.of(types)
    wanted = [frame.array(aval.shape, aval.dtype).sharding for aval in types]
    return tuple(
        operand if aval.sharding.spec == sharding.spec else jax.reshard(operand, sharding)
        for operand, aval, sharding in zip(operands, types, wanted, strict=True)
    )
