"""What the parameters of a `__global__` function get, and the C++ that checks and passes it."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from jax_gpuops._kernels import cpp, declaration
from jax_gpuops._kernels.declaration import Declaration, Item
from jax_gpuops._kernels.formulas import as_formula

NARROW = {"float16": ("__half", "cuda_fp16.h"), "bfloat16": ("__nv_bfloat16", "cuda_bf16.h")}
_NUMBERS = {
    "bool": ("gpuops::user::kSame<{0}, bool> || gpuops::user::Integer<{0}>", "a bool"),
    "int": ("gpuops::user::Whole<{0}>", "an integer or an enum"),
    "float": ("gpuops::user::Real<{0}>", "a float or a double"),
}
_REAL = r"-?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?f?"
_LITERAL = re.compile(rf"nullptr|true|false|-\d+|{_REAL}|\w*(::\w+)+")
_STRIDE = re.compile(r"\bstride\(\s*(\w+)\s*,\s*(-?\d+)\s*\)")
_DESIGNATED = re.compile(r"\.([A-Za-z_]\w*)\s*=\s*(.*)")


class Argument(NamedTuple):
    """For a parameter, or for a member of one."""

    text: str
    # "name", "formula" or "constant".
    kind: str
    parameter: int
    # Each member on the way: its name, or its position and the number of members.
    path: tuple[str | tuple[int, int], ...]


def parse(
    texts: Sequence[str],
    own: Declaration,
    names: Collection[str],
    known: Sequence[str],
    source: str,
) -> list[Argument]:
    """`names` are those of buffers and static parameters, and `known` what a formula may use."""

    def stride(match: re.Match[str]) -> str:
        item = next((each for each in own.items if each.name == match[1]), None)
        shape = ("size",) * (not item.uniform) + item.core if item else ()
        if not -len(shape) <= int(match[2]) < len(shape):
            raise ValueError(
                f"{match[0]} needs an array and one of its axes. A kernel sees one loop dimension, "
                "which a uniform operand lacks, and then the core dimensions."
            )
        return f"({' * '.join(f'({n})' for n in (1, *shape[int(match[2]) % len(shape) + 1 :]))})"

    def leaves(
        text: str, parameter: int, path: tuple[str | tuple[int, int], ...]
    ) -> Iterator[Argument]:
        if text.startswith("{") and text.endswith("}") and text[1:-1].strip():
            members = declaration.split_list(text[1:-1])
            for index, member in enumerate(members):
                match = _DESIGNATED.fullmatch(member)
                step = match[1] if match else (index, len(members))
                yield from leaves(match[2] if match else member, parameter, (*path, step))
        elif text in names:
            yield Argument(text, "name", parameter, path)
        elif (
            text in own.presence
            or _LITERAL.fullmatch(text)
            or (
                declaration.is_name(text)
                and text not in known
                and re.search(rf"\b{text}\b", source)
            )
        ):
            yield Argument(text, "constant", parameter, path)
        else:
            formula = as_formula("an argument that is no name", _STRIDE.sub(stride, text), known)
            yield Argument(formula, "formula", parameter, path)

    return [each for index, text in enumerate(texts) for each in leaves(text, index, ())]


def element_type(dtype: str) -> str:
    return NARROW[dtype][0] if dtype in NARROW else cpp.value_type(dtype)


def as_cpp(
    arguments: Sequence[Argument],
    function: str,
    entry: str,
    own: Declaration,
    buffers: Sequence[Item],
) -> tuple[str, str]:
    """The declarations that check the arguments, and the statements that call the function."""
    name, count = function.partition("<")[0], len({each.parameter for each in arguments})
    listed = ", ".join(each.text for each in arguments)
    lines = [
        f"using GpuopsFunction = decltype(&{function});",
        f"static_assert(gpuops::user::kParameterCount<GpuopsFunction> == {count}, "
        f'"{name} must have {count} parameters, for {listed}");',
    ]
    statements = []
    for i in range(count):
        lines.append(f"using GpuopsParameter{i} = gpuops::user::Parameter<GpuopsFunction, {i}>;")
        statements.append(f"auto gpuops_{i} = gpuops::user::blank<GpuopsParameter{i}>();")
    steps = {step for each in arguments for step in each.path if not isinstance(step, str)}
    for index, members in sorted(steps):
        bound = ", ".join(f"gpuops_{i}" for i in range(members))
        lines.append(
            f"auto& gpuops_member_{index}_of_{members}(auto& gpuops_struct) "
            f"{{ auto& [{bound}] = gpuops_struct; return gpuops_{index}; }}"
        )

    sizes = sum(each.kind == "formula" for each in arguments)
    static = {name: (i, kind) for i, (name, kind) in enumerate(own.static, sizes)}
    slots = itertools.count()
    takers: dict[int, list[str]] = {slot: [] for slot in range(sizes + len(static))}
    for number, (text, kind, parameter, path) in enumerate(arguments):
        taker, label = f"GpuopsTaker{number}", "a member of " * bool(path)
        anywhere = _reached(f"gpuops::user::some<GpuopsParameter{parameter}>()", path)
        lines.append(f"using {taker} = decltype(gpuops::user::bare({anywhere}));")
        if kind == "constant":
            constant = str(own.presence[text]).lower() if text in own.presence else text
            # NVRTC would narrow it.
            template, must = _NUMBERS["float"] if re.fullmatch(_REAL, text) else ("true", "")
            condition, value = template.format(taker), f"{taker}{{{constant}}}"
        elif kind == "formula" or text in static:
            slot, python_type = static[text] if kind == "name" else (next(slots), "int")
            takers[slot] += [taker] * (python_type == "int")
            template, must = _NUMBERS[python_type]
            bits = cpp.from_bits(python_type, f"gpuops::user::value_at(gpuops_arguments, {slot})")
            condition, value = template.format(taker), f"static_cast<{taker}>({bits})"
        else:
            condition, must, value = _of_array(taker, text, own, buffers)
        lines.append(
            f'static_assert({condition}, "{label}parameter {parameter + 1} of {name} gets {text}, '
            f'so it must be {must}");'
        )
        statements.append(
            f"gpuops::user::assign({_reached(f'gpuops_{parameter}', path)}, {value});"
        )
    lines += [
        f"__device__ char {entry}_digits_{slot}[gpuops::user::fewest_digits<{', '.join(each)}>()];"
        for slot, each in takers.items()
    ]
    statements.append(f"{function}({', '.join(f'gpuops_{i}' for i in range(count))});")
    return "\n".join(lines), "\n  ".join(statements)


def _reached(start: str, path: Sequence[str | tuple[int, int]]) -> str:
    for step in path:
        is_named = isinstance(step, str)
        start = f"{start}.{step}" if is_named else f"gpuops_member_{step[0]}_of_{step[1]}({start})"
    return start


def _of_array(
    taker: str, name: str, own: Declaration, buffers: Sequence[Item]
) -> tuple[str, str, str]:
    """The condition on the type that takes it, that in words, and its value."""
    slots: Mapping[Item, int] = {item: slot for slot, item in enumerate(buffers)}
    item = next(each for each in (*buffers, *own.absent) if each.name == name)
    is_read = item in own.operands + own.absent and not item.inout
    element = element_type(item.type)
    last = item.core[-1] if item.core and isinstance(item.core[-1], int) else 0
    types = f"{taker}, {element}, {last}"
    condition = f"gpuops::user::{'kReads' if is_read else 'kWrites'}<{types}>"
    must = f"{'const ' * (is_read and not item.symmetric)}{element}*"
    if item.uniform and not item.core and not item.symmetric:
        condition += f" || gpuops::user::is_alike<{taker}, {element}>()"
        must += f" or {element}"
    elif is_read and not item.core and not item.symmetric:
        must += "; only a uniform operand can be passed by value"
    if item not in slots:
        return condition, must, f"{taker}{{}}"
    return condition, must, f"gpuops::user::array_at<{types}>(gpuops_arguments, {slots[item]})"
