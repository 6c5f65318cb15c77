"""Turns a pair of FFI handlers into a primitive that works under every JAX transformation."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from jax_gpuops._core import extension, partition
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid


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
    of the first operand's dimensions are a tail. The results' tangents are zero unless
    `define_linear` says otherwise.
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
        self._primitive = primitive = Primitive(extension.target_name(name))
        primitive.multiple_results = True
        primitive.def_impl(self._run_eagerly)
        primitive.def_abstract_eval(self._result_types)
        ad.primitive_jvps[primitive] = self._constant_jvp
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

    def define_linear(self, transpose: Callable[..., Sequence[Any]]) -> None:
        """Declares the op linear. `transpose` maps the results' cotangents to the operands'."""

        def jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
            return self(*primals, **params), self(*map(ad.instantiate_zeros, tangents), **params)

        def transposed(cotangents: Any, *operands: Any, **params: Any) -> list[Any]:
            pulled = transpose(*map(ad.instantiate_zeros, cotangents), **params)
            pairs = zip(pulled, operands, strict=True)
            return [value if ad.is_undefined_primal(operand) else None for value, operand in pairs]

        ad.primitive_jvps[self._primitive] = jvp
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

    def _constant_jvp(self, primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
        results = self(*primals, **params)
        return results, [ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results]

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
