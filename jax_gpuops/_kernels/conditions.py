"""Refuses a kernel whose code depends on a macro that a missing header of the user's may define."""

import re
from collections.abc import Collection, Iterable, Iterator

from jax_gpuops._kernels import nvrtc_headers, tokens
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.syntax import Program, Unit
from jax_gpuops._kernels.tokens import Directive

# Operators, reserved names, and macros that a build for another platform defines.
_NOT_FROM_HEADERS = re.compile(
    r"_.*|defined|and|or|not|NDEBUG|WIN32|CUDA\w*_VERSION|.*(ROCM|HIP).*"
)


def macros_in(options: Iterable[str]) -> set[str]:
    """With the words in their values."""
    return tokens.words_in(re.sub(r"(?<!\S)-[DU]", " ", " ".join(options)).encode())


def require_settled(
    name: str, program: Program, kept: list[Unit], missing: Collection[str], options: Iterable[str]
) -> None:
    includes = (each for own in program.directives.values() for each in own)
    quoted = (a.header for a in includes if a.header in missing and a.rest.startswith(b'"'))
    if not (header := next((a for a in quoted if not nvrtc_headers.is_of_a_library(a)), "")):
        return
    used, settled = {word for unit in kept for word in unit.words}, macros_in(options)
    for file, directives in program.directives.items():
        spans = [(unit.start, unit.end) for unit in kept if unit.file == file and unit.names]
        spans += [(each.start, each.end) for each in directives if each.defined in used]
        for condition, end in _conditions(directives):
            if not any(start < end and condition.start < stop for start, stop in spans):
                continue
            for word in sorted(tokens.words_in(condition.rest) - settled):
                # That is a default value, as opposed to an include guard.
                is_open = word not in program.macros or (
                    condition.kind == "ifndef" and word in used
                )
                if is_open and not _NOT_FROM_HEADERS.fullmatch(word):
                    raise CompileError(
                        f"{program.place(file, condition.start)}: {name} depends on {word}, which "
                        f'"{header}" may define, but that was not found. Name its folder in '
                        f"include_dirs, or put -D{word}=... or -U{word} in options."
                    )


def _conditions(directives: Iterable[Directive]) -> Iterator[tuple[Directive, int]]:
    """Each #if and #elif, and where its #endif is."""
    open_ones: list[list[Directive]] = []
    for each in directives:
        if each.kind.startswith("if"):
            open_ones.append([each])
        elif each.kind.startswith("elif") and open_ones:
            open_ones[-1].append(each)
        elif each.kind == "endif" and open_ones:
            yield from ((condition, each.end) for condition in open_ones.pop())
