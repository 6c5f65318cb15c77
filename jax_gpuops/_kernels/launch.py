"""Checks how a user's `__global__` function is launched, and writes the kernel that calls it.

The function is compiled as a device function. So C++ holds its parameters against the signature,
and it can take a scalar by value that lies in the GPU's memory.
"""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from jax_gpuops._core import extension
from jax_gpuops._core.call import Call
from jax_gpuops._kernels import (
    cpp,
    declaration,
    device_code,
    nvrtc,
    nvshmem_link,
    parameters,
    values,
)
from jax_gpuops._kernels.declaration import DTYPES, Declaration, Item
from jax_gpuops._kernels.formulas import as_formula
from jax_gpuops._kernels.implementations import Launch, handler_code
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._kernels.parameters import NARROW, element_type
from jax_gpuops._kernels.sources import Files

_MOST_THREADS = 1024
_SCRATCH = re.compile(r"(\w+)\s+([A-Za-z_]\w*)\s*\[(.*)\]", re.DOTALL | re.ASCII)
# NVRTC cannot restore these, so our own kernel spells out the attributes that they stand for.
_AS_DEVICE_FUNCTIONS = """#undef __global__
#undef __launch_bounds__
#undef __maxnreg__
#undef __grid_constant__
#define __global__ __device__ __attribute__((always_inline))
#define __launch_bounds__(...)
#define __maxnreg__(...)
#define __grid_constant__"""
# What follows the source uses these, and the source may have made macros of them.
_OUR_WORDS = "Arguments Integer Parameter Real Whole assign bare blank global some user"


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
        constants: str | Sequence[str],
        options: Sequence[str],
    ) -> None:
        self._files, self._options = files, _as_options(options)
        self.calls_nvshmem = own.has_symmetric or nvshmem_link.is_included(files)
        self._waits = self.calls_nvshmem and nvshmem_link.waits(files)
        template = f"<{', '.join(own.letters)}>" if own.letters else ""
        self._function = own.name + template if function is None else function
        if not isinstance(self._function, str):
            raise TypeError(f"function must be a string, not {type(function).__name__}")

        known = ["size", *own.integers, *own.presence]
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

        results = [item.name for item in own.results if not item.inout]
        self._zeroed, self._constants = _as_list("zeroed", zeroed), _as_list("constants", constants)
        if unknown := set(self._zeroed).difference(results, scratch_names):
            raise ValueError(f"only results and scratch buffers can be zeroed, not {min(unknown)}")
        uniform = (item.name for item in own.operands if item.uniform and not item.optional)
        if unknown := set(self._constants).difference(uniform):
            raise ValueError(
                f"only uniform operands that are not optional can be constants, not {min(unknown)}"
            )

        buffers = [*(item.name for item in own.operands), *results, *scratch_names]
        if arguments is None:
            passed = (name for name in buffers if name not in self._constants)
            arguments = [*passed, "size", *own.dimensions, *dict(own.static)]
        texts, names = _as_list("arguments", arguments), [*buffers, *dict(own.static)]
        self._arguments = parameters.parse(texts, own, names, known, "".join(files.values()))
        self._sizes = [each.text for each in self._arguments if each.kind == "formula"]
        declaration.check_counts(
            len(own.items) + len(scratch_names), len(self._sizes) + len(own.static)
        )
        given = [each.text for each in self._arguments]
        if unwritten := [item.name for item in own.results if item.name not in given]:
            raise ValueError(f"the result {unwritten[0]} is not among the arguments")

    def implement(self, interface: Interface, letters: Mapping[str, str], call: Call) -> Launch:
        own = interface.declaration
        extension.require_kernels(own.name, "cuda")
        scratch = (item._replace(type=letters.get(item.type, item.type)) for item in self._scratch)
        buffers, entry = [*own.items, *scratch], f"gpuops_{own.name}"
        wanted = device_code.Wanted(
            self._instance(interface, letters, call),
            tuple(each.text for each in self._arguments if each.kind == "constant"),
            tuple(self._constants),
            self._declaration(entry),
            tuple(self._options),
        )
        files = self._files | {"main": self._main(wanted, entry, own, buffers)}
        binaries = nvrtc.code(own.name, files, self._options, self.calls_nvshmem, wanted)
        code = handler_code(**binaries, waits=self._waits)
        dtypes = {name: name for name in DTYPES} | dict(letters)
        known = {f"sizeof({name})": DTYPES[dtypes[name]].itemsize for name in sorted(dtypes)}
        known |= {name: int(flag) for name, flag in own.presence.items()}
        index = [item.name for item in buffers].index
        zeroed, constants = [*map(index, self._zeroed)], [*map(index, self._constants)]
        shape = self._grid, self._block, self._shared_memory
        lengths = [*self._scratch.values()]
        return Launch(code, entry, zeroed, constants, known, *shape, lengths, self._sizes)

    def _instance(self, interface: Interface, letters: Mapping[str, str], call: Call) -> str:
        """The function, with values for the names among its template arguments."""
        own = interface.declaration
        known = interface.extents(call) | values.static_values(own, call["static"]) | own.presence

        def spelled(match: re.Match[str]) -> str:
            if (name := match[0]) not in known:
                return element_type(letters[name]) if name in letters else name
            if not isinstance(value := known[name], int | float):
                raise ValueError(f"{name} is a template argument, so it cannot be symbolic")
            return f"({value.hex() if isinstance(value, float) else str(value).lower()})"

        name, bracket, rest = self._function.partition("<")
        return name + bracket + re.sub(r"(?<![\w:])\w+(?![\w:]*::)", spelled, rest)

    def _declaration(self, entry: str) -> str:
        is_constant = all(text.isdigit() for text in self._block)
        threads = math.prod(map(int, self._block)) if is_constant else _MOST_THREADS
        bounds = f"launch_bounds({min(max(threads, 1), _MOST_THREADS)})"
        parameter = "const __attribute__((grid_constant)) gpuops::user::Arguments gpuops_arguments"
        return f"__attribute__((global, {bounds})) void {entry}({parameter})"

    def _main(
        self, wanted: device_code.Wanted, entry: str, own: Declaration, buffers: Sequence[Item]
    ) -> str:
        dtypes = {item.type for item in (*buffers, *own.absent)}
        checks, call = parameters.as_cpp(self._arguments, wanted.function, entry, own, buffers)
        lines = [
            cpp.complex_types(dtypes, "cuda"),
            *(f"#include <{NARROW[each][1]}>" for each in sorted(dtypes) if each in NARROW),
            nvshmem_link.INCLUDES * self.calls_nvshmem,
            '#include "ops/user/headers/parameters.cuh"',
            device_code.BEFORE,
            _AS_DEVICE_FUNCTIONS,
            '#include "source"',
            *(f"#undef {word}" for word in _OUR_WORDS.split()),
            '#line 1 "signature"',
            device_code.AFTER,
            checks,
            *(
                f"static_assert(gpuops::user::kHolds<decltype({item.name}), {own_type}>, "
                f'"the constant {item.name} must hold {own_type}");'
                for item in buffers
                if item.name in self._constants and (own_type := element_type(item.type))
            ),
            f'extern "C" {wanted.entry} {{\n  {call}\n}}\n',
        ]
        return "\n".join(lines)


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
                "files. Name the folder in include_dirs."
            )
    return list(options)
