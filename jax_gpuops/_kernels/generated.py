"""Writes the kernel around a body, and compiles it. The loops are in ffi/ops/user/headers/."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

from jax_gpuops._core import extension
from jax_gpuops._core.call import Buffer, Call
from jax_gpuops._kernels import bodies, cpp, cxx, nvrtc, reinterpretation, teams
from jax_gpuops._kernels.bodies import Body
from jax_gpuops._kernels.cpp import stored_type
from jax_gpuops._kernels.declaration import DTYPES, WHERE, Declaration, Item
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.implementations import Generated, handler_code
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._kernels.monoids import Monoid

_CPU_LANES = 256
# A CUDA thread's pack of an operand and of a result. A wider store would write half sectors.
_LOADED_BYTES, _STORED_BYTES = 32, 16
# The most in a pack, and what a reducing thread loads before it computes.
_LANES_IN_FLIGHT = 16
# The elements of array results that a thread keeps for all its lanes, and the most for one.
_TOTALS = {"cpu": 4096, "cuda": 32}
_MOST_TOTALS = 256

_ABOUT_DUALS = (
    "To differentiate a body, dual numbers take the place of its floats, and they do not convert "
    "back. Keep such values in a type letter or auto, and cast to an integer explicitly. Or give "
    "the kernel vjp= or jvp=."
)


def implement(
    body: Body, interface: Interface, letters: Mapping[str, str], platform: str, call: Call
) -> Generated:
    own, extents = interface.declaration, interface.extents(call)
    extension.require_kernels(own.name, platform)
    if body.derivatives:
        reinterpretation.refuse(body.derivatives[0].inner.name, body.files, letters)
    pairs = zip(own.operands, call.operands, strict=False)
    kinds = {item: _kind(buffer, call) for item, buffer in pairs if not item.inout}
    is_shared = body.by_rows and platform == "cuda" and not body.derivatives
    team = teams.for_rows(own, extents) if is_shared else None
    if body.monoid:
        kernels, lanes, combine_lanes = _reduction(body.monoid, own, kinds, extents, platform)
    else:
        (kernels, lanes), combine_lanes = _map(own, kinds, team, platform), 1
    writer = bodies.Writer(body, own, extents, team)
    parts = [
        _includes(body, own, platform, lanes, team),
        writer.letters(letters),
        '#include "preamble"',
        writer.functions(),
        kernels,
    ]
    files = body.files | {"body": body.files["body"] + "}\n", "main": "\n".join(parts) + "\n"}
    try:
        if platform == "cpu":
            code = cxx.code(own.name, files)
        else:
            # No fused multiply-adds on either back end, so that both round alike.
            code = nvrtc.code(own.name, files, ["--fmad=false"])
    except CompileError as error:
        if body.derivatives:
            raise CompileError(f"{error}\n{_ABOUT_DUALS}") from None
        raise
    entry, threads = f"gpuops_{own.name}", team.threads if team else 0
    return Generated(handler_code(**code), entry, lanes, f"{entry}_combine", combine_lanes, threads)


def _kind(operand: Buffer, call: Call) -> str:
    if set(operand.loop) <= {1}:
        return "Constant"
    return "Spanning" if operand.loop == call.loop else "Broadcast"


def _map(
    own: Declaration, kinds: Mapping[Item, str], team: teams.Team | None, platform: str
) -> tuple[str, int]:
    """The kernel, and its lanes."""
    if platform == "cpu":
        buffers = [_in_tile(i, item, kinds.get(item)) for i, item in enumerate(own.items)]
        return _entry(own.name, "MapTile", f"map<GpuopsBody, {_CPU_LANES}", buffers), _CPU_LANES
    lanes = 1 if team else _cuda_lanes(kinds, own.results)
    buffers = [
        team.row(i, item, item in own.results)
        if team and item in team.rows
        else _in_pack(i, item, kinds.get(item), lanes)
        for i, item in enumerate(own.items)
    ]
    loop = f"map_rows<GpuopsBody, {team.tiles()}" if team else f"map<GpuopsBody, {lanes}"
    return _entry(own.name, "FlatLoop", loop, buffers), lanes


def _reduction(
    monoid: Monoid,
    own: Declaration,
    kinds: Mapping[Item, str],
    extents: Mapping[str, Any],
    platform: str,
) -> tuple[str, int, int]:
    """The kernel and the one that combines partial results, and the lanes of each."""
    sizes = _sizes_of_totals(own, extents)
    lanes = _CPU_LANES if platform == "cpu" else _cuda_lanes(kinds, ())
    if bodies.has_array_results(own):
        fitting = max(_TOTALS[platform] // max(sum(sizes), 1), 1)
        lanes = min(lanes, 1 << fitting.bit_length() - 1)

    def entry(name: str, body: str, operands: Sequence[Item], lanes: int) -> str:
        buffers = [_reduced(i, item, kinds.get(item), lanes) for i, item in enumerate(operands)]
        buffers.append(_totals(own.results, sizes, len(buffers), lanes))
        return _entry(name, "Loop", f"reduce<{body}, {lanes}", buffers)

    combine_lanes = lanes if platform == "cpu" else 1
    parts = [
        monoid.as_cpp(own.results, extents),
        _reducing_bodies(own, sizes),
        entry(own.name, "GpuopsPart", own.operands, lanes),
        entry(f"{own.name}_combine", "GpuopsCopy", own.results, combine_lanes),
    ]
    return "\n".join(parts), lanes, combine_lanes


def _cuda_lanes(kinds: Mapping[Item, str], stored: Sequence[Item]) -> int:
    def most(item: Item, fitting: int) -> int:
        return 1 if item.core else min(fitting // DTYPES[item.type].itemsize, _LANES_IN_FLIGHT)

    varying = [most(item, _LOADED_BYTES) for item, kind in kinds.items() if kind != "Constant"]
    return min(varying + [most(item, _STORED_BYTES) for item in stored], default=1)


def _sizes_of_totals(own: Declaration, extents: Mapping[str, Any]) -> list[int]:
    sizes = [math.prod(item.shape(extents)) for item in own.results]
    if not all(isinstance(size, int) for size in sizes) or sum(sizes) > _MOST_TOTALS:
        raise ValueError(
            f"the results of {own.name} have {sum(sizes)} elements for each slice, but a reduction "
            f"keeps a fixed number up to {_MOST_TOTALS}. Make the dimension a loop dimension."
        )
    return sizes


def _includes(
    body: Body, own: Declaration, platform: str, lanes: int, team: teams.Team | None
) -> str:
    first = body.derivatives[0].inner if body.derivatives else own
    dtypes = {item.type for item in first.items + first.absent}
    headers = ["builtins.h", "cpu_kernels.h" if platform == "cpu" else "cuda_kernels.cuh"]
    headers += ["narrow_floats.h"] * (not dtypes.isdisjoint(cpp.NARROW))
    headers += ["dual_math.h"] * bool(body.derivatives)
    headers += ["cuda_rows.cuh" if team else "rows.h"] * body.by_rows
    lines = [cpp.complex_types(dtypes, platform)]
    if body.derivatives and any("numeric_limits" in text for text in body.files.values()):
        space = "std" if platform == "cpu" else "cuda::std"
        lines.append(f"#include <limits>\n#define GPUOPS_LIMITS_NAMESPACE {space}")
    if platform == "cuda":
        lines.append(f"#define GPUOPS_PACKS_IN_FLIGHT {min(max(_LANES_IN_FLIGHT // lanes, 2), 4)}")
        lines.append(f"#define GPUOPS_TEAM_THREADS {team.threads if team else 1}")
    lines += [f'#include "ops/user/headers/{name}"' for name in headers]
    return "\n".join(lines)


# Each of these three names a template of the headers. `kind` is None for a result.


def _in_tile(index: int, item: Item, kind: str | None) -> str:
    if item.core:
        return f"TileCore<{index}, {'const ' * bool(kind)}{stored_type(item)}>"
    if kind is None:
        return f"TileOutput<{index}, {stored_type(item)}, {int(item.inout)}>"
    return f"Tile{'Constant' if kind == 'Constant' else 'Input'}<{index}, {stored_type(item)}>"


def _in_pack(index: int, item: Item, kind: str | None, lanes: int) -> str:
    if item.core:
        return f"Core<{index}, {'const ' * bool(kind)}{stored_type(item)}>"
    if kind is None:
        return f"SpanningOutput<{index}, {stored_type(item)}, {lanes}, {int(item.inout)}>"
    if kind == "Constant":
        return f"Constant<{index}, {stored_type(item)}>"
    return f"{kind}Input<{index}, {stored_type(item)}, {lanes}>"


def _reduced(index: int, item: Item, kind: str | None, lanes: int) -> str:
    if item.core or kind == "Constant":
        return _in_pack(index, item, "Constant", lanes)
    return f"Input<{index}, {stored_type(item)}, {lanes}>"


def _totals(results: Sequence[Item], sizes: Sequence[int], first: int, lanes: int) -> str:
    each = (
        f"gpuops::user::Total<{i}, {stored_type(item)}, {lanes}, {size}, &GpuopsState::{item.name}>"
        for i, (item, size) in enumerate(zip(results, sizes, strict=True), first)
    )
    return f"Totals<GpuopsMonoid, {lanes}, {', '.join(each)}>"


def _entry(name: str, loop: str, kernel: str, buffers: Sequence[str]) -> str:
    listed = ", ".join(f"gpuops::user::{each}" for each in buffers)
    return f"GPUOPS_ENTRY(gpuops_{name}, {loop}, gpuops::user::{kernel}, {listed}>)"


def _reducing_bodies(own: Declaration, sizes: Sequence[int]) -> str:
    """One gives a loop element's part as a state, and the other that of a partial result."""

    def parameters(items: Sequence[Item]) -> str:
        types = (f"const {stored_type(a)}*" if a.core else cpp.value_type(a.type) for a in items)
        return "".join(f"{each} from{i}, " for i, each in enumerate(types))

    members = [
        f"gpuops::user::elements<{cpp.value_type(item.type)}>(part.{item.name})"
        for item in own.results
    ]
    arguments = [f"from{i}" for i in range(len(own.operands))]
    arguments += ["*" * (not a.core) + each for a, each in zip(own.results, members, strict=True)]
    skips = (
        f"if (!from{i}) GpuopsMonoid::gpuops_reset(part);"
        for i, item in enumerate(own.operands)
        if item.name == WHERE
    )
    copies = (
        f"gpuops::user::copy<{size}>({'&' * (not item.core)}from{i}, {member});"
        for i, (item, size, member) in enumerate(zip(own.results, sizes, members, strict=True))
    )
    return f"""#line 1 "signature"
struct GpuopsPart {{
  GpuopsBody body;
  GPUOPS_KERNEL explicit GpuopsPart(const gpuops::user::Arguments& arguments) : body(arguments) {{}}
  GPUOPS_KERNEL void operator()({parameters(own.operands)}GpuopsState& part) const {{
    body({", ".join(arguments)});
    {" ".join(skips)}
  }}
}};
struct GpuopsCopy {{
  GPUOPS_KERNEL explicit GpuopsCopy(const gpuops::user::Arguments&) {{}}
  GPUOPS_KERNEL void operator()({parameters(own.results)}GpuopsState& part) const {{
    {" ".join(copies)}
  }}
}};"""
