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
from jax_gpuops._kernels import attributes, derivatives, values
from jax_gpuops._kernels.bodies import Body
from jax_gpuops._kernels.declaration import DTYPES, WHERE, Declaration, Item
from jax_gpuops._kernels.implementations import Implementation
from jax_gpuops._kernels.interface import Interface, key
from jax_gpuops._kernels.nvshmem_op import NvshmemOp
from jax_gpuops._kernels.op import KernelOp
from jax_gpuops._kernels.rules import Rules
from jax_gpuops._primitives import dispatch


class Definition(NamedTuple):
    # As the user wrote it.
    signature: str
    # Maps the interface, the dtypes of the letters, the platform and the call to what runs it.
    implement: Callable[[Interface, Mapping[str, str], str, Call], Implementation]
    rules: Rules
    # The one that runs on both back ends, if there is one.
    body: Body | None = None
    takes_attributes: bool = False
    calls_nvshmem: bool = False


class _Specialization(NamedTuple):
    op: KernelOp | NvshmemOp
    # The op's own differ where a reduction accumulates in a wider one.
    result_types: tuple[Any, ...]


class Kernel:
    """An op that `elementwise`, `rowwise`, `reduction`, `cuda` or `from_ffi` has made.

    It takes the operands by position or by name, and static parameters by name. It returns the
    `inout` operands that are no `jax.Ref`, and then the results: one array, a tuple of several, or
    None.
    """

    __module__ = "jax_gpuops.kernels"

    def __init__(self, declaration: Declaration, definition: Definition) -> None:
        self.__name__ = self.__qualname__ = declaration.name
        self._declaration, self._definition = declaration, definition
        self._monoid = definition.body.monoid if definition.body else None
        self._by_arguments: dict[Any, _Specialization] = {}
        self._ops: dict[Interface, KernelOp | NvshmemOp] = {}
        # The same kernel with other operands.
        self._variant = functools.cache(lambda own: Kernel(own, definition))

    def __repr__(self) -> str:
        return f"Kernel({self.__name__!r}, {self._definition.signature!r})"

    def __call__(self, /, *operands: Any, **keywords: Any) -> Any:
        declaration, items = self._declaration, self._declaration.operands
        if len(operands) != len(items):
            operands = self._completed(operands, keywords)
        pairs = list(zip(items, operands, strict=True))
        if absent := [item for item, value in pairs if value is None and item.optional]:
            present = (value for item, value in pairs if item not in absent)
            return self._variant(declaration.without(absent))(*present, **keywords)
        read = map(values.as_operand, items, operands, itertools.repeat(bool(self._monoid)))
        given, found, wheres = zip(*read, strict=True)
        if masks := [where for where in wheres if where is not None]:
            masked = self._variant(declaration._replace(operands=(*items, Item(WHERE, "bool"))))
            return masked(*given, functools.reduce(both, masks), **keywords)
        situation = found, has_x64()
        own = self._by_arguments.get(situation)
        if own is None:
            own = self._by_arguments[situation] = self._specialize(found)
        interface = own.op.interface
        stored = list(
            map(values.as_stored, interface.declaration.operands, interface.stored, given)
        )
        results = _apply(stored, own, *self._parameters(keywords))
        for item, result in zip(declaration.results, results, strict=True):
            if item.type in ("int64", "uint64") and result is not None and not is_wide(result):
                raise ValueError(
                    f"the result {item.name} is {item.type}, which a trace cannot hold with x64 "
                    "off; turn on jax_enable_x64"
                )
        results = tuple(result for result in results if result is not None)
        return results if len(results) > 1 else next(iter(results), None)

    def _completed(self, operands: Sequence[Any], keywords: dict[str, Any]) -> tuple[Any, ...]:
        items = self._declaration.operands
        rest = items[len(operands) :]
        if not rest or not all(item.optional or item.name in keywords for item in rest):
            raise TypeError(
                f"{self.__name__} takes the operands {', '.join(item.name for item in items)}, but "
                f"got {len(operands)} by position"
            )
        return *operands, *(keywords.pop(item.name, None) for item in rest)

    def _parameters(self, keywords: dict[str, Any]) -> tuple[tuple[int, ...], str, Any, bool]:
        """The static parameters, the attributes, the axis, and whether it stays."""
        takes_attributes = self._definition.takes_attributes
        encoded = attributes.encode(keywords) if takes_attributes else ""
        static = []
        for name, kind in self._declaration.static:
            if name not in keywords:
                raise TypeError(f"{self.__name__} needs the keyword argument {name}")
            static.append(values.static_bits(name, kind, keywords.pop(name)))
        axis: tuple[int, ...] | None = ()
        keepdims = True
        if self._monoid:
            given = keywords.pop("axis", None)
            axis = None if given is None else as_axis_tuple(given)
            keepdims = as_flag("keepdims", keywords.pop("keepdims", False))
        if keywords and not takes_attributes:
            raise TypeError(f"{self.__name__} got an unexpected keyword argument {min(keywords)}")
        return tuple(static), encoded, axis, keepdims

    def _specialize(self, found: Sequence[values.Found]) -> _Specialization:
        letters = values.resolve_letters(self._declaration, found)
        shown = own = self._declaration.with_types(letters)
        stored = tuple(map(values.stored_dtype, own.operands, found))
        if self._monoid:
            own = own._replace(results=tuple(item.accumulated() for item in own.results))
            self._monoid.identities(own.results)
        interface, definition = Interface(own, stored, bool(self._monoid)), self._definition
        if interface not in self._ops:
            op_type = NvshmemOp if definition.calls_nvshmem else KernelOp
            op = op_type(interface, functools.partial(definition.implement, interface, letters))
            if isinstance(op, KernelOp):
                derivatives.define(op, shown, letters, definition.body, definition.rules)
            self._ops[interface] = op
        return _Specialization(self._ops[interface], tuple(DTYPES[a.type] for a in shown.results))


def declaration_of(function: Any) -> Declaration | None:
    return function._declaration if isinstance(function, Kernel) else None


def has_rules(function: Any) -> bool:
    return isinstance(function, Kernel) and any(function._definition.rules)


@dispatch.jit(1, 2, 3, 4, 5)
def _apply(
    operands: Sequence[Any],
    specialization: _Specialization,
    static: tuple[int, ...],
    encoded: str,
    axis: Any,
    keepdims: bool,
) -> Any:
    """A Ref takes its result, for which this returns None."""
    op, result_types = specialization
    own = op.interface.declaration
    ranks = _loop_ranks(own, [array.shape for array in operands], static)
    most, pairs = max(ranks), list(zip(own.operands, operands, strict=True))
    refs = {item: array for item, array in pairs if isinstance(array, jax.Ref)}
    lined_up = {
        key(item): array
        if item.symmetric
        else jax.lax.expand_dims(array[...] if item in refs else array, range(most - rank))
        for (item, array), rank in zip(pairs, ranks, strict=True)
    }
    axes = as_axes(axis, most)
    named = op(**lined_up, static=static, attributes=encoded, axes=axes)
    results = []
    for item, result, dtype in zip(own.results, named.values(), result_types, strict=True):
        if item in refs:
            refs[item][...] = result
        shaped = result if keepdims else result.squeeze([most + axis for axis in axes])
        results.append(None if item in refs else shaped.astype(dtype))
    return tuple(results)


def _loop_ranks(
    own: Declaration, shapes: Sequence[tuple[int, ...]], static: Sequence[int]
) -> list[int]:
    """It checks the shapes."""

    def problem(item: Item, shape: tuple[int, ...]) -> str:
        wanted = ", ".join(["..."] * (not item.uniform) + list(map(str, item.core)))
        return f"{own.name}: {item.name} must have shape ({wanted}), but has {shape}"

    loops, pairs = {}, list(zip(own.operands, shapes, strict=True))
    for item, shape in pairs:
        rank = len(shape) - len(item.core)
        if rank < 0 or (rank and item.uniform):
            raise ValueError(problem(item, shape))
        loops[item] = shape[:rank]
    extents = own.extents(own.sizes_in(shapes), static)
    for name, extent in extents.items():
        if isinstance(extent, int) and extent < 0:
            raise ValueError(f"{name} is a dimension, and cannot be {extent}")
    for item, shape in pairs:
        core = shape[len(loops[item]) :]
        for text, known, size in zip(item.core, item.shape(extents), core, strict=True):
            if known != size:
                detail = f", and {text} is {known}" * isinstance(text, str)
                raise ValueError(problem(item, shape) + detail)
    try:
        loop = jnp.broadcast_shapes(*loops.values())
    except ValueError:
        listed = ", ".join(f"{item.name} {loop}" for item, loop in loops.items())
        raise ValueError(f"{own.name}: the loop dimensions do not broadcast: {listed}") from None
    for item, each in loops.items():
        if item.inout and each != loop:
            raise ValueError(
                f"{own.name}: {item.name} is inout, so it must have all the loop dimensions "
                f"{loop}, not {each}"
            )
    return list(map(len, loops.values()))
