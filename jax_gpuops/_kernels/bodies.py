"""Writes a user's body as a C++ function object of one loop element, and its derivatives too.

Each has the sizes and static parameters as members, and takes its declaration's items: values,
references for results, and pointers for those with core dimensions.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from jax_gpuops._kernels import cpp
from jax_gpuops._kernels.declaration import WHERE, Declaration, Item
from jax_gpuops._kernels.monoids import Monoid
from jax_gpuops._kernels.sources import Files
from jax_gpuops._kernels.teams import Team

# The most elements of an array that a thread keeps for itself.
SMALL = 64
# With more inputs than this, a body runs several times. Registers would not hold their slopes.
_MOST_SLOPES = 8
_STATIC_TYPES = {"bool": "bool", "int": "int64_t", "float": "double"}


class Derivative(NamedTuple):
    """It takes the operands of `inner` and then *seeds*, and has a result for each *target*.

    Forward, the seeds are tangents of operands, and the targets results. In reverse, the seeds are
    cotangents of results, and the targets operands.
    """

    inner: Declaration
    is_reverse: bool
    seeds: tuple[Item, ...]
    targets: tuple[Item, ...]

    @property
    def declaration(self) -> Declaration:
        operands = tuple(item._replace(inout=False) for item in self.inner.operands)
        seeds = tuple(
            Item(f"gpuops_seed_{i}", item.type, item.core, item.uniform)
            for i, item in enumerate(self.seeds, len(operands))
        )
        results = tuple(
            Item(f"gpuops_slope_{i}", item.type, item.core) for i, item in enumerate(self.targets)
        )
        name = f"{self.inner.name}_{'vjp' if self.is_reverse else 'jvp'}"
        return self.inner._replace(name=name, operands=operands + seeds, results=results)


class Body(NamedTuple):
    # Among them are "body" and "preamble".
    files: Files
    monoid: Monoid | None = None
    # Whether it may use the loops of ffi/ops/user/headers/rows.h.
    by_rows: bool = False
    # Those that have been taken of it, from the first on.
    derivatives: tuple[Derivative, ...] = ()


def is_small(item: Item, extents: Mapping[str, Any]) -> bool:
    size = math.prod(item.shape(extents))
    return isinstance(size, int) and size <= SMALL


class Writer:
    """`own` is the declaration of the last derivative, or else of the body. A `team` is the first
    parameter.
    """

    def __init__(
        self, body: Body, own: Declaration, extents: Mapping[str, Any], team: Team | None
    ) -> None:
        self._body, self._own, self._extents = body, own, extents
        self._team, self._rows = team, team.rows if team else ()
        self._levels = [*(each.inner for each in body.derivatives), own]
        # With one precision throughout, no dual number needs widening.
        is_wide = any(item.type == "float64" for item in self._levels[0].items)
        self._reals = ["double" if is_wide else "float"]
        for each in reversed(body.derivatives):
            slopes = min(self._inputs(each), _MOST_SLOPES) if each.is_reverse else 1
            self._reals.insert(0, f"gpuops::user::Dual<{self._reals[0]}, {slopes}>")

    def letters(self, letters: Mapping[str, str]) -> str:
        return "\n".join(f"using {name} = {self._type(0, own)};" for name, own in letters.items())

    def functions(self) -> str:
        """The one that a kernel calls is GpuopsBody."""
        derived = map(self._derived, range(1, len(self._levels)), self._body.derivatives)
        last = f"using GpuopsBody = GpuopsBody{len(self._levels) - 1};"
        return "\n".join([self._users(), *derived, last])

    def _inputs(self, derivative: Derivative) -> int:
        return max(sum(map(self._size, derivative.targets)), 1)

    def _size(self, item: Item) -> int:
        return int(math.prod(item.shape(self._extents)))

    def _type(self, level: int, dtype: str) -> str:
        is_dual = "float" in dtype and level < len(self._levels) - 1
        return self._reals[level] if is_dual else cpp.value_type(dtype)

    def _pointer(self, level: int, item: Item, is_writable: bool) -> str:
        is_copied = level < len(self._levels) - 1 and is_small(item, self._extents)
        element = self._type(level, item.type) if is_copied else cpp.stored_type(item)
        return f"{'const ' * (not is_writable)}{element}*"

    def _parameters(self, level: int) -> str:
        own, parameters = self._levels[level], ["const auto gpuops_team"] * bool(self._team)
        for item in own.items:
            is_result = item in own.results
            if item in self._rows:
                parameters.append(f"const auto gpuops_{item.name}")
            elif item.core:
                pointer = self._pointer(level, item, is_result)
                parameters.append(f"{pointer} __restrict__ gpuops_{item.name}")
            else:
                parameters.append(f"{self._type(level, item.type)}{'&' * is_result} {item.name}")
        return ", ".join(parameters)

    def _members(self) -> tuple[str, str]:
        """Their declarations, and the constructor's statements."""
        own, body = self._own, self._body
        # These need their sizes while compiling. Any other serves all sizes.
        is_fixed = body.by_rows or body.derivatives or (body.monoid and has_array_results(own))
        values = [*((text, "int") for text in [*own.dimensions, *own.formulas]), *own.static]
        fields = [f"static constexpr bool {k} = {int(v)};" for k, v in own.presence.items()]
        assignments = []
        for index, (text, kind) in enumerate(values):
            name = self._spelled(text)
            if is_fixed and isinstance(extent := self._extents.get(text), int):
                fields.append(f"static constexpr int64_t {name} = {extent};")
                continue
            fields.append(f"{_STATIC_TYPES[kind]} {name};")
            bits = f"gpuops_arguments.values[{index}]"
            assignments.append(f"{name} = {cpp.from_bits(kind, bits)};")
        return " ".join(fields), " ".join(assignments)

    def _spelled(self, size: int | str) -> str:
        formulas = self._own.formulas
        return f"gpuops_extent_{formulas.index(str(size))}" if size in formulas else str(size)

    def _view(self, item: Item, is_writable: bool) -> str:
        name = f"gpuops_{item.name}"
        # What a team keeps in registers has no address, so no other array may offer one.
        kind = "view" if self._body.by_rows and not self._body.derivatives else "values"
        view = (
            f"gpuops::user::{kind}_of(static_cast<{self._pointer(0, item, is_writable)}>({name}))"
        )
        if item in self._rows:
            view = f"gpuops::user::View<decltype({name}), {int(is_writable)}>{{{name}}}"
        for axis in range(len(item.core) - 1, 0, -1):
            stride = " * ".join(f"int64_t{{{self._spelled(size)}}}" for size in item.core[axis:])
            view = f"gpuops::user::rows({view}, {stride})"
        return f"const auto {item.name} = {view};"

    def _users(self) -> str:
        own, by_rows = self._levels[0], self._body.by_rows
        lines = [
            self._view(item, item in own.results and not by_rows) for item in own.items if item.core
        ]
        for item in own.absent:
            if item.core:
                lines += [f"const auto gpuops_{item.name} = nullptr;", self._view(item, False)]
            else:
                lines.append(f"{self._type(0, item.type)} {item.name}{{}};")
        if WHERE in own.names:
            lines.append(f"if (!{WHERE}) return;")
        writable = " ".join(self._view(item, True) for item in own.results if item.core)
        fields, assignments = self._members()
        return f"""#define GPUOPS_WRITABLE_RESULTS {writable}
#line 1 "signature"
struct GpuopsBody0 {{
  {fields}
  GPUOPS_KERNEL explicit GpuopsBody0(const gpuops::user::Arguments& gpuops_arguments) {{
    {assignments}
  }}
  GPUOPS_KERNEL void operator()({self._parameters(0)}) const {{
    {"const gpuops::user::Alone gpuops_team{};" * (by_rows and not self._team)} {" ".join(lines)}
#include "body"
}};"""

    def _derived(self, level: int, derivative: Derivative) -> str:
        """It copies what it is given into dual numbers, and calls the level below."""
        inner, own = derivative.inner, self._levels[level]

        def given(item: Item) -> str:
            return f"gpuops::user::values_of(gpuops_{item.name})" if item.core else f"&{item.name}"

        def local(item: Item) -> str:
            return f"gpuops_local_{inner.items.index(item)}"

        before, arguments = [], []
        for item in inner.items:
            if not is_small(item, self._extents):
                arguments.append(f"gpuops_{item.name}")
                continue
            size, element = self._size(item), self._type(level - 1, item.type)
            before.append(f"{element} {local(item)}[{max(size, 1)}] = {{}};")
            if item in inner.operands:
                source = given(own.operands[inner.operands.index(item)])
                before.append(f"gpuops::user::copy<{size}>({source}, {local(item)});")
            arguments.append(local(item) + "[0]" * (not item.core))
        seeds = [*zip(derivative.seeds, own.operands[len(inner.operands) :], strict=True)]
        targets = [*zip(derivative.targets, own.results, strict=True)]

        def step(name: str, item: Item, *rest: str) -> str:
            return f"gpuops::user::{name}<{self._size(item)}>({', '.join([local(item), *rest])});"

        if derivative.is_reverse:
            places = _places(derivative.targets, list(map(self._size, derivative.targets)))
            slopes = min(self._inputs(derivative), _MOST_SLOPES)
            before += [step("seed_inputs", item, places[item]) for item, _ in targets]
            after = [f"{self._reals[level]} gpuops_sums[{slopes}] = {{}};"]
            after += [step("add_pulled", item, given(seed), "gpuops_sums") for item, seed in seeds]
            after += [
                f"gpuops::user::put_pulled<{self._size(item)}>"
                f"(gpuops_sums, {places[item]}, {given(result)});"
                for item, result in targets
            ]
            passes = f"gpuops_first < {self._inputs(derivative)}; gpuops_first += {slopes}"
            loop = f"GPUOPS_ROLLED for (int gpuops_first = 0; {passes})"
        else:
            before += [step("seed_tangents", item, given(seed)) for item, seed in seeds]
            after, loop = [step("put_pushed", item, given(own)) for item, own in targets], ""
        statements = "\n      ".join([*before, f"gpuops_inner({', '.join(arguments)});", *after])
        return f"""#line 1 "derivative"
struct GpuopsBody{level} {{
  GpuopsBody{level - 1} gpuops_inner;
  GPUOPS_KERNEL explicit GpuopsBody{level}(const gpuops::user::Arguments& arguments)
      : gpuops_inner(arguments) {{}}
  GPUOPS_KERNEL void operator()({self._parameters(level)}) const {{
    {loop} {{
      {statements}
    }}
  }}
}};"""


def has_array_results(own: Declaration) -> bool:
    return any(item.core for item in own.results)


def _places(items: Sequence[Item], sizes: Sequence[int]) -> dict[Item, str]:
    """Which slope of a pass the first element of each has."""
    return {item: f"{sum(sizes[:i])} - gpuops_first" for i, item in enumerate(items)}
