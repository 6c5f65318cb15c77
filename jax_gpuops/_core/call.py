"""A signature, applied to the shapes, dtypes and parameters of one call."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jax_gpuops._core.signature import Operand, Parameters, Result, Rule, Signature

Shape = tuple[int, ...]


class Buffer(NamedTuple):
    """One array among a call's operands or results."""

    name: str
    loop: Shape
    core: Shape
    dtype: np.dtype[Any]
    # Whether its core dimensions may be sharded.
    splits_core: bool = False
    # The core dimensions that may be sharded and then traded: each one's name, and its axis.
    traded: tuple[tuple[str, int], ...] = ()
    # For a result: the index of the operand whose core dimensions it has.
    like: int | None = None
    # For a result: as in its declaration.
    inner: int = 0
    spread: bool = False

    @property
    def shape(self) -> Shape:
        return self.loop + self.core

    def spans(self, axis: int) -> bool:
        return self.loop[axis] != 1

    def stored_axes(self) -> list[int] | None:
        """Its dimensions in the order of memory, if that is not row-major."""
        rank, outer = len(self.loop), len(self.loop) - self.inner
        if math.prod(self.core) == 1 or math.prod(self.loop[outer:]) == 1:
            return None
        return [*range(outer), *range(rank, len(self.shape)), *range(outer, rank)]


class Call:
    """`call[name]` gives a parameter, a dtype or a core dimension's size."""

    def __init__(
        self,
        signature: Signature,
        counts: Sequence[int],
        parameters: Parameters,
        operands: Iterable[Any],
    ) -> None:
        """Each operand has a shape and a dtype. `counts` and `parameters` come from `flatten`."""
        self.signature, self.counts, self.parameters = signature, counts, parameters
        self._values = dict(parameters)
        declared = itertools.chain(*map(itertools.repeat, signature.all_operands, counts))
        pairs = list(zip(declared, operands, strict=True))
        rank = next(len(a.shape) - len(own.core) for own, a in pairs if own.core is not ...)
        self.operands = [self._operand(own, array, rank) for own, array in pairs]
        self.loop: Shape = tuple(map(self._extent, range(rank)))
        for index, (own, _) in enumerate(pairs):
            # One that the whole loop shares is needed whole on every device.
            buffer = self.operands[index]
            if own.trades_core and (
                buffer.loop == self.loop or any(map(buffer.spans, range(rank)))
            ):
                self.operands[index] = buffer._replace(traded=_named_axes(own.core, rank))
        if not all(-rank <= axis < 0 for axis in self._values.get("axes", ())):
            raise ValueError(f"axes {self['axes']} must count from the end of {rank} dimensions")
        # The reduced loop dimensions, counted from the start.
        self.axes = tuple(rank + axis for axis in self._values.get("axes", ()))
        self.kept: Shape = tuple(1 if i in self.axes else n for i, n in enumerate(self.loop))
        results = [self._results(own) for own in signature.results]
        self.result_counts = tuple(map(len, results))
        self.results = list(itertools.chain(*results))

    def __getitem__(self, name: str) -> Any:
        return self._values[name]

    @property
    def slice_length(self) -> Any:
        return math.prod(self.loop[axis] for axis in self.axes)

    @property
    def slice_count(self) -> Any:
        return math.prod(self.kept)

    @property
    def slice_step(self) -> Any:
        """How many slices are interleaved with each other."""
        spanned = (axis for axis in self.axes if self.loop[axis] != 1)
        return math.prod(self.loop[max(spanned, default=len(self.loop)) + 1 :])

    def buffers(self, operand: str) -> list[Buffer]:
        return [each for each in self.operands if each.name == operand]

    def named_operands(self, arrays: Sequence[Any]) -> dict[str, Any]:
        declared = self.signature.all_operands
        return _named([(own.name, own.variadic) for own in declared], self.counts, arrays)

    def named_results(self, arrays: Sequence[Any]) -> dict[str, Any]:
        declared = [(own.name, own.is_list) for own in self.signature.results]
        return _named(declared, self.result_counts, arrays)

    def flat_results(self, named: Mapping[str, Any]) -> list[Any]:
        """The inverse of `named_results`, with None for what is left out."""
        if unknown := named.keys() - {own.name for own in self.signature.results}:
            raise TypeError(f"there are no results named {sorted(unknown)}")
        arrays: list[Any] = []
        for own, count in zip(self.signature.results, self.result_counts, strict=True):
            given = named.get(own.name)
            arrays += [given] * count if given is None or not own.is_list else given
        return arrays

    def _operand(self, own: Operand, array: Any, rank: int) -> Buffer:
        shape, dtype = tuple(array.shape), np.dtype(array.dtype)
        core = () if own.core is ... else own.core
        if not 0 <= rank <= len(shape) or (own.core is not ... and len(shape) != rank + len(core)):
            raise ValueError(
                f"{own.name} must have the call's loop dimensions and then {list(core)}, but has "
                f"shape {shape}"
            )
        for rule, size in zip(core, shape[rank:], strict=False):
            if (wanted := self._bound(rule, size)) != size:
                raise ValueError(f"{own.name} has shape {shape}, but {rule} is {wanted}")
        if own.dtype is not None and (wanted := np.dtype(self._bound(own.dtype, dtype))) != dtype:
            raise TypeError(f"{own.name} must have dtype {wanted}, not {dtype}")
        return Buffer(
            own.name, shape[:rank], shape[rank:], dtype, own.core is ... or own.splits_core
        )

    def _bound(self, rule: Rule, found: Any) -> Any:
        """The first operand that has a name gives it its value."""
        return self._values.setdefault(rule, found) if isinstance(rule, str) else rule

    def _extent(self, axis: int) -> Any:
        extents = {each.loop[axis] for each in self.operands}
        if len(extents - {1} if self.signature.broadcasts else extents) > 1:
            shapes = ", ".join(f"{each.name} {each.loop}" for each in self.operands)
            raise ValueError(f"the loop dimensions do not agree: {shapes}")
        return next(iter(extents - {1}), 1)

    def _evaluated(self, rule: Rule) -> Any:
        if isinstance(rule, str):
            return self[rule]
        return rule(self) if callable(rule) and not isinstance(rule, type) else rule

    def _results(self, own: Result) -> list[Buffer]:
        if own.when and not self[own.when]:
            return []
        if isinstance(dtype := self._evaluated(own.dtype), list):
            return [self._result(own, each) for each in dtype]
        result = self._result(own, dtype)
        if own.like is None:
            return [result] * (1 if own.count is None else int(self._evaluated(own.count)))
        models = (pair for pair in enumerate(self.operands) if pair[1].name == own.like)
        return [result._replace(core=model.core, like=index) for index, model in models]

    def _result(self, own: Result, dtype: Any) -> Buffer:
        if self._evaluated(own.flat):
            return Buffer(own.name, self.kept, (self.slice_length,), np.dtype(dtype), spread=True)
        loop, core = self.kept if own.reduced else self.loop, tuple(map(self._evaluated, own.core))
        names = {name for each in self.operands for name, _ in each.traded} if core else ()
        traded = tuple(pair for pair in _named_axes(own.core, len(loop)) if pair[0] in names)
        stored = {"inner": self._evaluated(own.inner), "spread": self._evaluated(own.spread)}
        return Buffer(own.name, loop, core, np.dtype(dtype), traded=traded, **stored)


def _named_axes(core: Any, rank: int) -> tuple[tuple[str, int], ...]:
    """A constant size names its dimension too. A name that repeats is numbered."""
    return tuple(
        (f"{rule} {core[:axis].count(rule)}", rank + axis)
        for axis, rule in enumerate(core)
        if not callable(rule)
    )


def _named(
    declared: Sequence[tuple[str, bool]], counts: Sequence[int], arrays: Sequence[Any]
) -> dict[str, Any]:
    rest = iter(arrays)
    return {
        name: list(itertools.islice(rest, count)) if is_list else next(rest)
        for (name, is_list), count in zip(declared, counts, strict=True)
        if is_list or count
    }
