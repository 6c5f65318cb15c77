"""Checks how a user's `__global__` function is launched, and writes the kernel that calls it.

The function is compiled as a device function. So C++ holds its parameters against the signature,
and it can take a scalar by value that lies in the GPU's memory.
"""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jax_gpuops._core import extension
from jax_gpuops._core.call import Call
from jax_gpuops._kernels import cpp, declaration, nvrtc, nvshmem_link
from jax_gpuops._kernels.declaration import DTYPES, Declaration, Item
from jax_gpuops._kernels.formulas import as_formula
from jax_gpuops._kernels.implementations import Launch, handler_code
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._kernels.sources import Files

_MOST_THREADS = 1024
_NARROW = {"float16": ("__half", "cuda_fp16.h"), "bfloat16": ("__nv_bfloat16", "cuda_bf16.h")}
_SCRATCH = re.compile(r"(\w+)\s+([A-Za-z_]\w*)\s*\[(.*)\]", re.DOTALL | re.ASCII)
_NUMBERS = {
    "bool": ("gpuops::user::kSame<{0}, bool> || gpuops::user::Integer<{0}>", "a bool"),
    "int": ("gpuops::user::Integer<{0}>", "an integer"),
    "float": ("gpuops::user::Real<{0}>", "a float or a double"),
}
# NVRTC cannot restore these, so our own kernel comes before them.
_AS_DEVICE_FUNCTIONS = """#undef __global__
#undef __launch_bounds__
#undef __grid_constant__
#define __global__ __device__ __attribute__((always_inline))
#define __launch_bounds__(...)
#define __grid_constant__"""


class CudaFunction:
    def __init__(
        self,
        own: Declaration,
        files: Files,
        *,
        function: str | None,
        arguments: str | Sequence[str] | None,
        grid: Any,
        block: Any,
        shared_memory: Any,
        scratch: str,
        zeroed: str | Sequence[str],
        options: Sequence[str],
    ) -> None:
        self._files, self._options = files, _as_options(options)
        self.calls_nvshmem = own.has_symmetric or nvshmem_link.is_included(files)
        self._waits = self.calls_nvshmem and nvshmem_link.waits(files)
        template = f"<{', '.join(own.letters)}>" if own.letters else ""
        self._function = own.name + template if function is None else function
        if not isinstance(self._function, str):
            raise TypeError(f"function must be a string, not {type(function).__name__}")

        known = ["size", *own.dimensions, *(name for name, kind in own.static if kind == "int")]
        known += [f"sizeof({name})" for name in (*own.letters, *DTYPES)]
        self._block = _as_extents("block", block, known)
        if grid is None:
            has_rows = any(item.core for item in own.items if not item.uniform)
            grid = "size" if has_rows else "ceil_div(size, block)"
        self._grid = _as_extents("grid", grid, known := [*known, "block"])
        self._shared_memory = as_formula(
            "shared_memory", shared_memory, known := [*known, "blocks"]
        )
        declared = [_scratch(text, own, known) for text in _as_list("scratch", scratch)]
        self._scratch, scratch_names = dict(declared), [item.name for item, _ in declared]
        declaration.check_distinct([*own.names, *scratch_names, "size", "block", "blocks"])

        buffers = [item.name for item in (*own.items, *self._scratch)]
        named = [*buffers, *dict(own.static)]
        if arguments is None:
            arguments = [*buffers, "size", *own.dimensions, *dict(own.static)]
        self._arguments = _as_list("arguments", arguments)
        formulas = (text for text in self._arguments if text not in named)
        self._sizes = [as_formula("an argument that is no name", text, known) for text in formulas]
        declaration.check_counts(len(buffers), len(self._sizes) + len(own.static))

        zeroed = _as_list("zeroed", zeroed)
        if unknown := set(zeroed) - set(buffers[len(own.operands) :]):
            raise ValueError(f"only results and scratch buffers can be zeroed, not {min(unknown)}")
        self._zeroed = [buffers.index(name) for name in zeroed]
        if unwritten := [item.name for item in own.results if item.name not in self._arguments]:
            raise ValueError(f"the result {unwritten[0]} is not among the arguments")

    def implement(self, interface: Interface, letters: Mapping[str, str], call: Call) -> Launch:
        own = interface.declaration
        extension.require_kernels(own.name, "cuda")
        entry = f"gpuops_{own.name}"
        files = self._files | {"main": self._main(entry, own, letters, call["static"])}
        binaries = nvrtc.code(own.name, files, self._options, self.calls_nvshmem)
        code = handler_code(**binaries, waits=self._waits)
        dtypes = {name: name for name in DTYPES} | dict(letters)
        constants = {f"sizeof({name})": DTYPES[dtypes[name]].itemsize for name in sorted(dtypes)}
        shape = self._grid, self._block, self._shared_memory
        return Launch(
            code, entry, self._zeroed, constants, *shape, [*self._scratch.values()], self._sizes
        )

    def _main(
        self, entry: str, own: Declaration, letters: Mapping[str, str], static: Sequence[int]
    ) -> str:
        scratch = [item._replace(type=letters.get(item.type, item.type)) for item in self._scratch]
        dtypes = {item.type for item in (*own.items, *scratch)}
        substitutes = {letter: _type(dtype) for letter, dtype in letters.items()}
        for (name, kind), bits in zip(own.static, static, strict=True):
            if kind != "float":
                substitutes[name] = str(bits if kind == "int" else bool(bits)).lower()
        name, bracket, rest = self._function.partition("<")
        function = name + bracket + re.sub(r"\w+", lambda m: substitutes.get(m[0], m[0]), rest)

        passed = self._passed(own, scratch)
        checks = [
            f'static_assert({condition}, "parameter {index + 1} of {name} gets '
            f'{self._arguments[index]}, so it must be {must}");'
            for index, (condition, must, _) in enumerate(passed)
        ]
        # The parameter that gets each size and static parameter.
        takers = [i for i, text in enumerate(self._arguments) if text in self._sizes]
        digits = [f"GpuopsParameter<{i}>" for i in takers] + [
            f"GpuopsParameter<{self._arguments.index(name)}>"
            if kind == "int" and name in self._arguments
            else "int64_t"
            for name, kind in own.static
        ]
        arrays = [
            f"__device__ char {entry}_digits_{i}[gpuops::user::digits<{each}>()];"
            for i, each in enumerate(digits)
        ]
        is_constant = all(text.isdigit() for text in self._block)
        threads = math.prod(map(int, self._block)) if is_constant else _MOST_THREADS
        newline = "\n"
        return f"""{cpp.complex_types(dtypes, "cuda")}
{newline.join(f"#include <{_NARROW[each][1]}>" for each in sorted(dtypes) if each in _NARROW)}
{nvshmem_link.INCLUDES * self.calls_nvshmem}
#include "ops/user/headers/elements.h"
#include "ops/user/headers/parameters.cuh"
__device__ __forceinline__ void gpuops_call(const gpuops::user::Arguments&);
extern "C" __global__ void __launch_bounds__({min(max(threads, 1), _MOST_THREADS)})
{entry}(const __grid_constant__ gpuops::user::Arguments arguments) {{ gpuops_call(arguments); }}
{_AS_DEVICE_FUNCTIONS}
#include "source"
#line 1 "signature"
using GpuopsFunction = decltype(&{function});
template <int kIndex>
using GpuopsParameter = typename gpuops::user::ParameterOf<GpuopsFunction, kIndex>::Type;
static_assert(gpuops::user::kParameterCount<GpuopsFunction> == {len(passed)},
    "{name} must have {len(passed)} parameters, for {", ".join(self._arguments)}");
{newline.join(checks)}
__device__ __forceinline__ void gpuops_call(const gpuops::user::Arguments& gpuops_arguments) {{
  {function}({", ".join(expression for _, _, expression in passed)});
}}
{newline.join(arrays)}
"""

    def _passed(self, own: Declaration, scratch: Sequence[Item]) -> list[tuple[str, str, str]]:
        """For each parameter, the condition on its type, that in words, and its argument."""
        buffers = {item.name: (i, item) for i, item in enumerate([*own.items, *scratch])}
        static = {name: (i, kind) for i, (name, kind) in enumerate(own.static, len(self._sizes))}
        passed, sizes = [], itertools.count()
        for index, text in enumerate(self._arguments):
            parameter = f"GpuopsParameter<{index}>"
            if text in buffers:
                slot, item = buffers[text]
                passed.append(_passed_buffer(parameter, slot, item, slot < len(own.operands)))
                continue
            slot, kind = static[text] if text in static else (next(sizes), "int")
            condition, must = _NUMBERS[kind]
            value = cpp.from_bits(kind, f"gpuops_arguments.values[{slot}]")
            passed.append((condition.format(parameter), must, value))
        return passed


def _passed_buffer(parameter: str, slot: int, item: Item, is_operand: bool) -> tuple[str, str, str]:
    element = _type(item.type)
    types = f"{parameter}, {element}"
    condition = f"gpuops::user::{'kReads' if is_operand else 'kWrites'}<{types}>"
    must = f"{'const ' * is_operand}{element}*"
    if item.symmetric:
        must = f"{element}*"
    elif item.uniform and not item.core:
        condition += f" || gpuops::user::is_alike<{types}>()"
        must += f" or {element}"
    elif is_operand and not item.core:
        must += "; only a uniform operand can be passed by value"
    return condition, must, f"gpuops::user::as_parameter<{types}>(gpuops_arguments.data[{slot}])"


def _type(dtype: str) -> str:
    return _NARROW[dtype][0] if dtype in _NARROW else cpp.value_type(dtype)


def _as_list(label: str, value: Any) -> list[str]:
    if isinstance(value, str):
        value = declaration.split_list(value)
    if not isinstance(value, list | tuple) or not all(isinstance(each, str) for each in value):
        raise TypeError(f"{label} must be a string with commas, or a sequence of strings")
    return [" ".join(each.split()) for each in value]


def _as_extents(label: str, value: Any, known: Sequence[str]) -> list[str]:
    given = value if isinstance(value, list | tuple) else [value]
    if not 1 <= len(given) <= 3:
        raise ValueError(f"{label} must have one to three extents, not {len(given)}")
    return [as_formula(label, each, known) for each in (*given, 1, 1)[:3]]


def _scratch(text: str, own: Declaration, known: Sequence[str]) -> tuple[Item, str]:
    """The buffer, and the formula of its bytes."""
    if not (match := _SCRATCH.fullmatch(text)):
        raise ValueError(f"a scratch buffer must be like 'float32 sums[blocks]', not {text!r}")
    declaration.check_type(match[1], own.letters)
    length = as_formula(f"the length of {match[2]}", match[3], known)
    return Item(match[2], match[1]), f"sizeof({match[1]}) * ({length})"


def _as_options(options: Any) -> list[str]:
    if not isinstance(options, list | tuple) or not all(isinstance(own, str) for own in options):
        raise TypeError("options must be a sequence of strings")
    for option in options:
        if option.lstrip().startswith(("-I", "-include", "--include-path", "--pre-include")):
            raise ValueError(
                f"options cannot hold {option}, since the cache would miss a change to those "
                'files. Use #include "path", which is relative to the including file.'
            )
    return list(options)
