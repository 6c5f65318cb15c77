"""Writes the C++ around a user's body. The loops are in ffi/ops/user/headers/."""

from collections.abc import Mapping, Sequence

from jax_gpuops._core import extension
from jax_gpuops._core.call import Call
from jax_gpuops._kernels import cpp, cxx, nvrtc
from jax_gpuops._kernels.cpp import value_type
from jax_gpuops._kernels.declaration import DTYPES, WHERE, Item
from jax_gpuops._kernels.implementations import Generated, handler_code
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._kernels.monoids import Monoid
from jax_gpuops._kernels.sources import Files

_CPU_LANES = 256
# A CUDA thread's pack of an operand and of a result. A wider store would write half sectors.
_LOADED_BYTES, _STORED_BYTES = 32, 16
# The most in a pack, and what a reducing thread loads before it computes.
_LANES_IN_FLIGHT = 16

_NARROW = {"float16": "gpuops::user::Float16", "bfloat16": "gpuops::user::BFloat16"}
_STATIC_TYPES = {"bool": "bool", "int": "int64_t", "float": "double"}


def implement(
    files: Files,
    monoids: Sequence[Monoid],
    interface: Interface,
    letters: Mapping[str, str],
    platform: str,
    call: Call,
) -> Generated:
    """`files` has "body" and "preamble"."""
    own, count = interface.declaration, len(interface.stored)
    extension.require_kernels(own.name, platform)
    is_constant = [set(each.loop) <= {1} for each in call.operands[:count]]
    is_constant += [bool(monoids)] * len(own.results)
    varying = [item for item, fixed in zip(own.items, is_constant, strict=True) if not fixed]
    cuda_lanes = min((_most_lanes(item, item in own.results) for item in varying), default=1)
    lanes, combine_lanes = (_CPU_LANES,) * 2 if platform == "cpu" else (cuda_lanes, 1)
    entry, combine_entry = f"gpuops_{own.name}", f"gpuops_{own.name}_combine"

    parts = [
        _includes({item.type for item in own.items}, platform, lanes),
        *(f"using {letter} = {value_type(dtype)};" for letter, dtype in letters.items()),
        '#include "preamble"',
        *map(_monoid, range(len(monoids)), own.results, monoids),
        _body(interface),
    ]
    files = files | {"body": files["body"] + "}\n"}
    if monoids:
        buffers = [
            _operand(i, item, "Constant" if is_constant[i] else "Input", lanes)
            for i, item in enumerate(own.operands)
        ] + _totals(own.results, count, lanes)
        partials = [
            _operand(i, item, "Input", combine_lanes) for i, item in enumerate(own.results)
        ] + _totals(own.results, len(own.results), combine_lanes)
        parts += [
            _copying_body(own.results),
            _entry(entry, "Loop", "reduce<GpuopsBody", lanes, buffers),
            _entry(combine_entry, "Loop", "reduce<GpuopsCopy", combine_lanes, partials),
        ]
    elif platform == "cpu":
        buffers = [
            _in_tile(i, item, i >= count, is_constant[i]) for i, item in enumerate(own.items)
        ]
        parts.append(_entry(entry, "MapTile", "map<GpuopsBody", lanes, buffers))
    else:
        kinds = [
            "SpanningInput" if a.loop == call.loop else "BroadcastInput" for a in call.operands
        ]
        buffers = [
            _operand(i, item, "Constant" if is_constant[i] else kinds[i], lanes)
            for i, item in enumerate(own.operands)
        ] + [_result(i, item, lanes) for i, item in enumerate(own.results, count)]
        parts.append(_entry(entry, "FlatLoop", "map<GpuopsBody", lanes, buffers))
    files["main"] = "\n".join(parts) + "\n"
    if platform == "cpu":
        code = cxx.code(own.name, files)
    else:
        # No fused multiply-adds on either back end, so that both round alike.
        code = nvrtc.code(own.name, files, ["--fmad=false"])
    return Generated(handler_code(**code), entry, lanes, combine_entry, combine_lanes)


def _most_lanes(item: Item, is_result: bool) -> int:
    fitting = (_STORED_BYTES if is_result else _LOADED_BYTES) // DTYPES[item.type].itemsize
    return 1 if item.core else min(fitting, _LANES_IN_FLIGHT)


def _includes(dtypes: set[str], platform: str, lanes: int) -> str:
    headers = [
        "builtins.h",
        "combine.h",
        "cpu_kernels.h" if platform == "cpu" else "cuda_kernels.cuh",
    ]
    headers += ["narrow_floats.h"] * (not dtypes.isdisjoint(_NARROW))
    lines = [cpp.complex_types(dtypes, platform)]
    if platform == "cuda":
        lines.append(f"#define GPUOPS_PACKS_IN_FLIGHT {min(max(_LANES_IN_FLIGHT // lanes, 2), 4)}")
    return "\n".join([*lines, *(f'#include "ops/user/headers/{name}"' for name in headers)])


def _stored_type(item: Item) -> str:
    if item.type == "bool" and not item.core:
        return "gpuops::user::Flag"
    return _NARROW.get(item.type, value_type(item.type))


def _in_tile(index: int, item: Item, is_result: bool, is_constant: bool) -> str:
    if item.core:
        return f"TileCore<{index}, {'const ' * (not is_result)}{_stored_type(item)}>"
    kind = "TileOutput" if is_result else "TileConstant" if is_constant else "TileInput"
    return f"{kind}<{index}, {_stored_type(item)}>"


def _operand(index: int, item: Item, kind: str, lanes: int) -> str:
    if item.core:
        return f"Core<{index}, const {_stored_type(item)}>"
    if kind == "Constant":
        return f"Constant<{index}, {_stored_type(item)}>"
    return f"{kind}<{index}, {_stored_type(item)}, {lanes}>"


def _result(index: int, item: Item, lanes: int) -> str:
    stored = _stored_type(item)
    return (
        f"Core<{index}, {stored}>" if item.core else f"SpanningOutput<{index}, {stored}, {lanes}>"
    )


def _totals(results: Sequence[Item], first: int, lanes: int) -> list[str]:
    return [
        f"Total<{first + i}, {_stored_type(item)}, {lanes}, GpuopsMonoid{i}>"
        for i, item in enumerate(results)
    ]


def _entry(name: str, loop: str, kernel: str, lanes: int, buffers: Sequence[str]) -> str:
    listed = ", ".join(f"gpuops::user::{each}" for each in buffers)
    return f"GPUOPS_ENTRY({name}, {loop}, gpuops::user::{kernel}, {lanes}, {listed}>)"


def _body(interface: Interface) -> str:
    """The sizes and static parameters are its members, and the buffers its parameters."""
    own = interface.declaration
    members = [*((name, "int") for name in own.dimensions), *own.static]
    fields = [f"{_STATIC_TYPES[kind]} {name};" for name, kind in members]
    assignments = [
        f"{name} = {cpp.from_bits(kind, f'gpuops_arguments.values[{index}]')};"
        for index, (name, kind) in enumerate(members)
    ]
    parameters, views = [], []
    for item in own.items:
        is_result = item in own.results
        if not item.core:
            parameters.append(f"{value_type(item.type)}{'&' * is_result} {item.name}")
            continue
        element, view = "const " * (not is_result) + _stored_type(item), f"gpuops_{item.name}"
        parameters.append(f"{element}* __restrict__ {view}")
        if item.type in _NARROW:
            view = f"gpuops::user::Converting<{element}>{{{view}}}"
        for axis in range(len(item.core) - 1, 0, -1):
            stride = " * ".join(f"int64_t{{{size}}}" for size in item.core[axis:])
            view = f"gpuops::user::rows({view}, {stride})"
        views.append(f"const auto {item.name} = {view};")
    if WHERE in own.names:
        identities = (f"{a.name} = GpuopsMonoid{i}::identity();" for i, a in enumerate(own.results))
        views.append(f"if (!{WHERE}) {{ {' '.join(identities)} return; }}")
    return f"""#line 1 "signature"
struct GpuopsBody {{
  {" ".join(fields)}
  GPUOPS_KERNEL explicit GpuopsBody(const gpuops::user::Arguments& gpuops_arguments) {{
    {" ".join(assignments)}
  }}
  GPUOPS_KERNEL void operator()({", ".join(parameters)}) const {{
    {" ".join(views)}
#include "body"
}};"""


def _copying_body(results: Sequence[Item]) -> str:
    types = list(enumerate(value_type(item.type) for item in results))
    parameters = [f"{own} from{i}" for i, own in types] + [f"{own}& to{i}" for i, own in types]
    return f"""struct GpuopsCopy {{
  GPUOPS_KERNEL explicit GpuopsCopy(const gpuops::user::Arguments&) {{}}
  GPUOPS_KERNEL void operator()({", ".join(parameters)}) const {{
    {" ".join(f"to{i} = from{i};" for i, _ in types)}
  }}
}};"""


def _monoid(index: int, item: Item, monoid: Monoid) -> str:
    own = value_type(item.type)
    return f"""struct GpuopsMonoid{index} {{
  GPUOPS_KERNEL static {own} identity() {{ return (
#line 1 "identity"
{monoid.identity_for(item)}
  ); }}
  GPUOPS_KERNEL static {own} combine({own} a, {own} b) {{ return (
#line 1 "combine"
{monoid.expression}
  ); }}
}};"""
