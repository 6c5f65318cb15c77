"""The callable that users get. It fits the arguments to a declaration, and calls an op."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jax_gpuops._core.arguments import as_axes, as_axis_tuple, as_flag
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import both
from jax_gpuops._core.widths import has_x64, is_wide
from jax_gpuops._kernels import attributes, values
from jax_gpuops._kernels.declaration import DTYPES, WHERE, Declaration, Item
from jax_gpuops._kernels.implementations import Implementation
from jax_gpuops._kernels.interface import Interface, key
from jax_gpuops._kernels.monoids import Monoid
from jax_gpuops._kernels.nvshmem_op import NvshmemOp
from jax_gpuops._kernels.op import KernelOp
from jax_gpuops._primitives import dispatch

# Maps the interface, the dtypes of the letters, the platform and the call to what runs it.
Implement = Callable[[Interface, Mapping[str, str], str, Call], Implementation]


class _Specialization(NamedTuple):
    op: KernelOp | NvshmemOp
    # The op's own differ where a reduction accumulates in a wider one.
    result_types: tuple[Any, ...]


class Kernel:
    """An op that `elementwise`, `reduction`, `cuda` or `from_ffi` has made.

    It takes the operands by position or by name, and static parameters by name. It returns one
    array, a tuple of several, or None if it has no results.
    """

    __module__ = "jax_gpuops.kernels"

    def __init__(
        self,
        declaration: Declaration,
        signature: str,
        implement: Implement,
        monoids: Sequence[Monoid] = (),
        takes_attributes: bool = False,
        op_type: type[KernelOp | NvshmemOp] = KernelOp,
    ) -> None:
        self.__name__ = self.__qualname__ = declaration.name
        self._declaration, self._signature, self._implement = declaration, signature, implement
        self._monoids, self._takes_attributes, self._op_type = monoids, takes_attributes, op_type
        self._by_arguments: dict[Any, _Specialization] = {}
        self._ops: dict[Interface, KernelOp | NvshmemOp] = {}

    def __repr__(self) -> str:
        return f"Kernel({self.__name__!r}, {self._signature!r})"

    def __call__(self, /, *operands: Any, **keywords: Any) -> Any:
        items = self._declaration.operands
        if len(operands) != len(items):
            operands = self._completed(operands, keywords)
        read = map(values.as_operand, items, operands, itertools.repeat(bool(self._monoids)))
        given, found, wheres = zip(*read, strict=True)
        if masks := [where for where in wheres if where is not None]:
            return self._with_where(*given, functools.reduce(both, masks), **keywords)
        situation = found, has_x64()
        own = self._by_arguments.get(situation)
        if own is None:
            own = self._by_arguments[situation] = self._specialize(found)
        interface = own.op.interface
        stored = list(
            map(values.as_stored, interface.declaration.operands, interface.stored, given)
        )
        results = _apply(stored, own, *self._parameters(keywords))
        for item, result in zip(self._declaration.results, results, strict=True):
            if item.type in ("int64", "uint64") and not is_wide(result):
                raise ValueError(
                    f"the result {item.name} is {item.type}, which a trace cannot hold with x64 "
                    "off; turn on jax_enable_x64"
                )
        return results if len(results) > 1 else next(iter(results), None)

    @functools.cached_property
    def _with_where(self) -> "Kernel":
        """This reduction, with a last operand that is False for the elements to leave out."""
        own = self._declaration._replace(
            operands=(*self._declaration.operands, Item(WHERE, "bool"))
        )
        return Kernel(own, self._signature, self._implement, self._monoids)

    def _completed(self, operands: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        names = [item.name for item in self._declaration.operands]
        rest = names[len(operands) :]
        if not rest or not all(name in keywords for name in rest):
            raise TypeError(
                f"{self.__name__} takes the operands {', '.join(names)}, but got {len(operands)} "
                "by position"
            )
        return *operands, *map(keywords.pop, rest)

    def _parameters(self, keywords: dict[str, Any]) -> tuple[tuple[int, ...], str, Any, bool]:
        """The static parameters, the attributes, the axis, and whether it stays."""
        encoded = attributes.encode(keywords) if self._takes_attributes else ""
        static = []
        for name, kind in self._declaration.static:
            if name not in keywords:
                raise TypeError(f"{self.__name__} needs the keyword argument {name}")
            static.append(values.static_bits(name, kind, keywords.pop(name)))
        axis: tuple[int, ...] | None = ()
        keepdims = True
        if self._monoids:
            given = keywords.pop("axis", None)
            axis = None if given is None else as_axis_tuple(given)
            keepdims = as_flag("keepdims", keywords.pop("keepdims", False))
        if keywords and not self._takes_attributes:
            raise TypeError(f"{self.__name__} got an unexpected keyword argument {min(keywords)}")
        return tuple(static), encoded, axis, keepdims

    def _specialize(self, found: Sequence[values.Found]) -> _Specialization:
        letters = values.resolve_letters(self._declaration, found)
        own = self._declaration.with_types(letters)
        stored = tuple(map(values.stored_dtype, own.operands, found))
        result_types = tuple(DTYPES[item.type] for item in own.results)
        if self._monoids:
            own = own._replace(results=tuple(map(_accumulated, own.results)))
            for item, monoid in zip(own.results, self._monoids, strict=True):
                monoid.identity_for(item)
        interface = Interface(own, stored, bool(self._monoids))
        if interface not in self._ops:
            implement = self._implement
            self._ops[interface] = self._op_type(
                interface, lambda platform, call: implement(interface, letters, platform, call)
            )
        return _Specialization(self._ops[interface], result_types)


def uniform_positions(kernel: Kernel) -> list[int]:
    return [i for i, item in enumerate(kernel._declaration.operands) if item.uniform]


def _accumulated(item: Item) -> Item:
    return item._replace(type="float32") if item.type in ("float16", "bfloat16") else item


@dispatch.jit(1, 2, 3, 4, 5)
def _apply(
    operands: Sequence[Any],
    specialization: _Specialization,
    static: tuple[int, ...],
    encoded: str,
    axis: Any,
    keepdims: bool,
) -> Any:
    op, result_types = specialization
    own = op.interface.declaration
    ranks = _loop_ranks(own, [array.shape for array in operands])
    for (name, _), bits in zip(own.static, static, strict=True):
        if name in own.open_dimensions and bits < 0:
            raise ValueError(f"{name} is a dimension, and cannot be {bits}")
    most = max(ranks)
    lined_up = {
        key(item.name): array if item.symmetric else jax.lax.expand_dims(array, range(most - rank))
        for item, array, rank in zip(own.operands, operands, ranks, strict=True)
    }
    axes = as_axes(axis, most)
    results = op(**lined_up, static=static, attributes=encoded, axes=axes).values()
    return tuple(
        (result if keepdims else result.squeeze(axes)).astype(dtype)
        for result, dtype in zip(results, result_types, strict=True)
    )


def _loop_ranks(own: Declaration, shapes: Sequence[tuple[int, ...]]) -> list[int]:
    sizes: dict[int | str, Any] = {}
    loops = {}
    for item, shape in zip(own.operands, shapes, strict=True):
        rank = len(shape) - len(item.core)
        wanted = ", ".join(["..."] * (not item.uniform) + list(map(str, item.core)))
        problem = f"{own.name}: {item.name} must have shape ({wanted}), but has {shape}"
        if rank < 0 or (rank and item.uniform):
            raise ValueError(problem)
        for name, size in zip(item.core, shape[rank:], strict=True):
            if (known := sizes.setdefault(name, size if isinstance(name, str) else name)) != size:
                raise ValueError(problem + f", and {name} is {known}" * isinstance(name, str))
        loops[item.name] = shape[:rank]
    try:
        jnp.broadcast_shapes(*loops.values())
    except ValueError:
        listed = ", ".join(f"{name} {loop}" for name, loop in loops.items())
        raise ValueError(f"{own.name}: the loop dimensions do not broadcast: {listed}") from None
    return list(map(len, loops.values()))
