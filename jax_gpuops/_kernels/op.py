"""The primitive of a user's kernel, and its per-shard program."""

import contextlib
import functools
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import mlir

from jax_gpuops._core import extension, widths
from jax_gpuops._core.call import Call
from jax_gpuops._kernels import implementations
from jax_gpuops._kernels.declaration import DTYPES
from jax_gpuops._kernels.implementations import Generated, Implementation
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding import exchange, partitioner
from jax_gpuops._sharding.shard import Shard

_PARTITIONED_NAME = "user_kernel"


class KernelOp(Op):
    """`implement` maps a platform and a Call to what runs it, and is first asked while lowering.

    On several devices the answer travels in the program. So the partitioner needs neither a
    compiler nor the code that defined the kernel.
    """

    def __init__(
        self, interface: Interface, implement: Callable[[str, Call], Implementation]
    ) -> None:
        self.interface, self._implement = interface, implement
        super().__init__(interface.declaration.name, interface.signature)

    def _register(self) -> None:
        for platform in "cpu", "cuda", None:
            mlir.register_lowering(self._primitive, self._lower, platform)

    def _for_partitioner(self, platforms: Sequence[str], call: Call) -> tuple[str, Any]:
        implementation = self._implementation(platforms[0], call)
        with self._tracing():
            data = implementations.as_data(implementation, self.interface, call)
        return _PARTITIONED_NAME, (self.interface, data)

    def _local_program(self, platforms: Sequence[str], call: Call) -> Callable[..., Any]:
        return functools.partial(self._run, self._implementation(platforms[0], call), call)

    def _implementation(self, platform: str, call: Call) -> Implementation:
        extension.require_platform(self.name, platform)
        with self._tracing():
            return self._implement(platform, call)

    @contextlib.contextmanager
    def _tracing(self) -> Iterator[None]:
        """With no mesh, and with 64 bits if an operand or a result is declared so."""
        with (
            jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())),
            widths.x64_for(DTYPES[item.type] for item in self.interface.declaration.items),
            jax.disable_jit(False),
        ):
            yield

    def _run(self, implementation: Implementation, call: Call, *arrays: Any) -> Sequence[Any]:
        if all(0 in result.shape for result in call.results):
            return list(_zeros(call.results))
        items = self.interface.declaration.operands
        pairs = zip(items, arrays, strict=False)
        converted = [
            # Under `vmap`, it may lack the batch.
            jnp.broadcast_to(array, call.loop + array.shape[len(call.loop) :])
            if item.inout
            else jax.lax.convert_element_type(array, DTYPES[item.type])
            for item, array in pairs
        ]
        return implementation.run(self.interface, call, converted + list(arrays[len(items) :]))


class _PerShard:
    """The per-shard program. No kernel runs on XLA's padding: it skips it, or gets valid copies."""

    def __init__(self, interface: Interface, implementation: Implementation) -> None:
        self.op = KernelOp(interface, lambda platform, call: implementation)
        if isinstance(implementation, Generated) and interface.reduces:
            combining = implementation.combining()
            self._combine_op = KernelOp(
                interface.of_partial_results(), lambda platform, call: combining
            )

    def __call__(self, shard: Shard, **arguments: Any) -> Arrays:
        def run(**own: Any) -> Arrays:
            return self._unless_all_padding(shard, **own | shard.padding)

        arguments = _filled(shard, arguments)
        if not (cores := shard.over_cores()):
            results = run(**arguments)
        elif (axis := exchange.best_reduced_axis(cores)) is None:
            results = exchange.on_whole_slices(cores, run, **arguments)
        else:
            dealt = exchange.dealt_along(cores, axis, **arguments)
            results = self._across_group(cores, self._unless_all_padding(shard, **dealt))
        return self._across_group(shard, results) if shard.ways else results

    def _unless_all_padding(self, shard: Shard, **arguments: Any) -> Arrays:
        run = functools.partial(self.op, **arguments)
        if (has_elements := shard.has_elements()) is None:
            return run()
        types = jax.eval_shape(run)
        results: Arrays = jax.lax.cond(has_elements, run, lambda: _zeros(types))
        return results

    def _combined(self, partials: Arrays, **parameters: Any) -> Arrays:
        signature, names = self._combine_op.signature, self._result_names()
        operands = {
            a.name: partials[name] for a, name in zip(signature.operands, names, strict=True)
        }
        totals = self._combine_op(**operands, static=(), attributes="", **parameters)
        return dict(zip(names, totals.values(), strict=True))

    def _result_names(self) -> list[str]:
        return [result.name for result in self.op.signature.results]

    def _across_group(self, shard: Shard, partials: Arrays) -> Arrays:
        """Each device combines a share of the results, so the cost does not grow with the group."""
        rank, count, devices = len(shard.shape), shard.slice_count, shard.group_size
        kept, share = next(iter(partials.values())).shape[:rank], -(-count // devices)

        def stacked(partial: jax.Array) -> jax.Array:
            if count < devices:
                return shard.gather(partial.reshape(count, *partial.shape[rank:]))
            return shard.all_to_all(jnp.resize(partial, (devices, share, *partial.shape[rank:])))

        def restored(total: jax.Array) -> jax.Array:
            whole = total[0] if count < devices else jax.lax.collapse(shard.gather(total), 0, 3)
            return whole[:count].reshape(kept + total.shape[2:])

        stacks = {name: exchange.as_bits(stacked, own) for name, own in partials.items()}
        totals = self._combined(stacks, axes=(-2,))
        return {name: exchange.as_bits(restored, own) for name, own in totals.items()}


def _filled(shard: Shard, arguments: Arrays) -> Arrays:
    return arguments | {
        own.name: exchange.as_bits(shard.with_copies_as_padding, arguments[own.name], own)
        for own in shard.call.operands
    }


def _zeros(types: Any) -> Any:
    return jax.tree.map(
        lambda own: jnp.zeros(own.shape, own.dtype), types, is_leaf=lambda a: hasattr(a, "dtype")
    )


@functools.cache
def _per_shard(definition: str) -> _PerShard:
    interface, implementation = json.loads(definition)
    return _PerShard(Interface.from_data(interface), implementations.from_data(implementation))


def _resolve(definition: Any) -> tuple[Any, _PerShard]:
    program = _per_shard(json.dumps(definition))
    return program.op.signature, program


partitioner.register(_PARTITIONED_NAME, _resolve)
