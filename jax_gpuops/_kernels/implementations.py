"""What runs a user's op on one device's arrays. Each kind can travel in a program as plain data."""

import base64
import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.mlir import ir
from jax.interpreters import mlir

from jax_gpuops._core import extension
from jax_gpuops._core.call import Call, Shape
from jax_gpuops._core.isolation import in_isolation
from jax_gpuops._core.widths import has_x64
from jax_gpuops._kernels import attributes, formulas
from jax_gpuops._kernels.declaration import DTYPES
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._primitives.custom_call import call_handler, custom_call

# A reduction's workspace holds at most this many partial results, and one for so many elements.
_MOST_PARTIALS = 2**19
_ELEMENTS_PER_PARTIAL = 16


class Generated(NamedTuple):
    """The kernel around a body (ffi/ops/user/generated.h)."""

    # For the handler: the binaries, and what they are for.
    code: Mapping[str, Any]
    entry: str
    lanes: int
    # The same of the kernel that combines a reduction's partial results.
    combine_entry: str
    combine_lanes: int
    # How many CUDA threads share a loop element of a `rowwise` body, or else 0.
    team_threads: int

    def combining(self) -> "Generated":
        return self._replace(entry=self.combine_entry, lanes=self.combine_lanes)

    def run(self, interface: Interface, call: Call, arrays: Sequence[Any]) -> Sequence[Any]:
        count, types = len(interface.stored), _types(call, call.loop)
        workspace = []
        if interface.reduces:
            types = _types(call, call.kept)
            cores = [math.prod(own.core) for own in call.results]
            partials = jax.core.min_dim(
                math.prod(call.loop) // _ELEMENTS_PER_PARTIAL, _MOST_PARTIALS // max(*cores, 1)
            )
            widths = (n * own.dtype.itemsize for n, own in zip(cores, types, strict=True))
            size = (partials + 16) * sum(widths)
            workspace.append(ShapedArray((1,) * len(call.loop) + (size,), np.uint8))
        parameters = {
            **{name: value for name, value in self._asdict().items() if name != "code"},
            **self.code,
            "uneven_axes": (),
            **{name: value for name, value in call.parameters if name != "attributes"},
        }
        own, extents = interface.declaration, interface.extents(call)
        sizes = _as_shape(len(call.loop), [extents[n] for n in (*own.dimensions, *own.formulas)])
        operands = _by_use(interface, arrays[:count])
        return call_handler(
            "generated_kernel",
            {"sizes": [sizes], **operands, "valid_extents": arrays[count:]},
            {"results": types, "workspace": workspace},
            parameters,
            len(call.loop),
        )[: len(types)]


class Launch(NamedTuple):
    """A user's own CUDA kernel (ffi/ops/user/launch.h). From `grid` on, all are formulas."""

    code: Mapping[str, Any]
    entry: str
    # Indices among the operands, the results and the scratch buffers.
    zeroed: Sequence[int]
    constants: Sequence[int]
    # What a formula may use beside the sizes, such as "sizeof(T)".
    known: Mapping[str, int]
    grid: Sequence[str]
    block: Sequence[str]
    shared_memory: str
    scratch_bytes: Sequence[str]
    # The integers that the kernel takes.
    sizes: Sequence[str]

    def run(
        self,
        interface: Interface,
        call: Call,
        arrays: Sequence[Any],
        handler: Callable[..., Sequence[Any]] | None = None,
    ) -> Sequence[Any]:
        name = "cuda_kernel_with_constants" if self.constants else "cuda_kernel"
        run = handler or functools.partial(call_handler, name)
        static = dict(zip(dict(interface.declaration.static), call["static"], strict=True))
        labels = {f"label_{i}": label for i, label in enumerate([*self.sizes, *static])}

        def launch(loop: Shape, arrays: Sequence[Any]) -> Sequence[Any]:
            known = {**self.known, **interface.extents(call), **static, "size": math.prod(loop)}

            def evaluated(texts: Sequence[str]) -> list[Any]:
                return [formulas.evaluate(text, known) for text in texts]

            known["block"] = math.prod(block := evaluated(self.block))
            known["blocks"] = math.prod(grid := evaluated(self.grid))
            sizes = [*grid, *block, *evaluated([self.shared_memory, *self.sizes])]
            types = _types(call, loop)
            types += [ShapedArray((size,), np.uint8) for size in evaluated(self.scratch_bytes)]
            own = {"entry": self.entry, "static": call["static"]}
            own |= {"zeroed": tuple(self.zeroed), "constants": tuple(self.constants)}
            operands = {"sizes": [_as_shape(0, sizes)], **_by_use(interface, arrays)}
            results = run(operands, {"results": types}, {**self.code, **own, **labels})
            return results[: len(call.results)]

        return _on_contiguous(launch, interface, call.loop, arrays)


class Foreign(NamedTuple):
    """An FFI target that someone else has registered."""

    target: str

    def run(self, interface: Interface, call: Call, arrays: Sequence[Any]) -> Sequence[Any]:
        own = attributes.decode(call["attributes"])
        updated = [i for i, item in enumerate(interface.declaration.operands) if item.inout]

        def launch(loop: Shape, arrays: Sequence[Any]) -> Sequence[Any]:
            # Else XLA may pass slices as they lie, and with them an operand apart from its result.
            apart = jax.lax.optimization_barrier if updated else list
            results: list[Any] = apart(
                custom_call(self.target, apart(arrays), _types(call, loop), own, updated)
            )
            return results

        return _on_contiguous(launch, interface, call.loop, arrays)


class Function(NamedTuple):
    """A JAX function of operands with one loop dimension, which the uniform ones lack.

    Before them it takes an empty array with that dimension, since all may be uniform.
    """

    function: Callable[..., Sequence[jax.Array]]

    def run(self, interface: Interface, call: Call, arrays: Sequence[Any]) -> Sequence[Any]:
        def launch(loop: Shape, arrays: Sequence[Any]) -> Sequence[Any]:
            flat = [
                array if item.uniform else array.reshape(math.prod(loop), *array.shape[len(loop) :])
                for item, array in zip(interface.declaration.operands, arrays, strict=True)
            ]
            results = self.function(jnp.zeros((math.prod(loop), 0), bool), *flat)
            return [own.reshape(loop + own.shape[1:]) for own in results]

        return _on_contiguous(launch, interface, call.loop, arrays)

    def exported(self, interface: Interface, call: Call) -> bytes:
        """For any number of loop elements, since a shard's is not known yet."""
        own, scope = interface.declaration, jax.export.SymbolicScope()

        def symbol(name: str) -> Any:
            return jax.export.symbolic_shape(name, scope=scope)[0]

        given = interface.extents(call)
        sizes = {
            n: given[n] if isinstance(given[n], int) else symbol(f"_{n}") for n in own.dimensions
        }
        extents = own.extents(sizes, call["static"])
        types = [jax.ShapeDtypeStruct((symbol("size"), 0), bool)]
        for item in own.operands:
            shape = (symbol("size"),) * (not item.uniform) + item.shape(extents)
            types.append(jax.ShapeDtypeStruct(shape, DTYPES[item.type]))
        checks = extension.export_disabled_checks()
        export = jax.export.export(
            jax.jit(self.function), platforms=["cpu"], disabled_checks=checks
        )
        return in_isolation(lambda: bytes(_without_paths(export(*types)).serialize()), has_x64())


Implementation = Generated | Launch | Foreign | Function


def _without_paths(exported: jax.export.Exported) -> jax.export.Exported:
    """Its source locations would make the program depend on where the packages are installed."""
    with mlir.make_ir_context():
        text = ir.Module.parse(exported.mlir_module()).operation.get_asm(enable_debug_info=False)
        module = mlir.module_to_bytecode(ir.Module.parse(str(text)))
    return dataclasses.replace(exported, mlir_module_serialized=module)


def handler_code(**parameters: Any) -> dict[str, Any]:
    """Adds the digest under which a handler keeps the binaries loaded."""
    return {**parameters, "digest": hashlib.sha256(repr(parameters).encode()).hexdigest()}


def as_data(own: Implementation, interface: Interface, call: Call) -> tuple[str, Any]:
    if isinstance(own, Function):
        return "Function", [_encoded(own.exported(interface, call))]
    return type(own).__name__, list(map(_encoded, own))


def from_data(data: Sequence[Any]) -> Implementation:
    kind, fields = data[0], list(map(_decoded, data[1]))
    if kind == "Function":
        return Function(jax.export.deserialize(bytearray(fields[0])).call)
    kinds: dict[str, Any] = {own.__name__: own for own in (Generated, Launch, Foreign)}
    implementation: Implementation = kinds[kind](*fields)
    return implementation


def _encoded(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    return {k: _encoded(v) for k, v in value.items()} if isinstance(value, Mapping) else value


def _decoded(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if "base64" in value:
        return base64.b64decode(value["base64"])
    return {name: _decoded(own) for name, own in value.items()}


def _types(call: Call, loop: Shape) -> list[ShapedArray]:
    return [ShapedArray(loop + result.core, result.dtype) for result in call.results]


def _by_use(interface: Interface, arrays: Sequence[Any]) -> dict[str, list[Any]]:
    """A kernel finds an inout operand in its result."""
    pairs = list(zip(interface.declaration.operands, arrays, strict=True))
    return {
        "operands": [array for item, array in pairs if not item.inout],
        "updated": [array for item, array in pairs if item.inout],
    }


def _as_shape(rank: int, sizes: Any) -> jax.Array:
    """Sizes may be symbolic, so a handler gets them as the shape of an empty array."""
    return jax.lax.broadcast(np.uint8(0), (*[1] * rank, 0, *sizes))


def _on_contiguous(
    launch: Callable[[Shape, Sequence[Any]], Sequence[Any]],
    interface: Interface,
    loop: Shape,
    arrays: Sequence[Any],
) -> Sequence[Any]:
    """Expands broadcast operands, and loops over the dimensions that map a uniform one."""
    pairs = list(zip(interface.declaration.operands, arrays, strict=True))
    rank = len(loop)
    if all(array.shape[:rank] == (1,) * rank for item, array in pairs if item.uniform):
        shapes = [() if item.uniform else loop for item, _ in pairs]
        return launch(loop, list(map(functools.partial(_with_loop, rank), arrays, shapes)))

    def step(mapped: Sequence[Any]) -> Sequence[Any]:
        rest = [a.squeeze(0) if own is None else own for a, own in zip(arrays, mapped, strict=True)]
        return _on_contiguous(launch, interface, loop[1:], rest)

    results: Sequence[Any] = jax.lax.map(
        step, [a if a.shape[0] == loop[0] else None for a in arrays]
    )
    return results


def _with_loop(rank: int, array: jax.Array, loop: Shape) -> jax.Array:
    shape = loop + array.shape[rank:]
    return jnp.broadcast_to(array, shape) if loop else array.reshape(shape)
