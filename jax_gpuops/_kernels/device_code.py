"""Compiles one kernel out of a whole .cu file, which NVRTC would refuse for its host code.

A file that compiles is left as it is. Of any other, what the kernel cannot reach by name is left
out, and then whatever the compiler still objects to. A function or class loses its body first. So
it still takes part in overloading, and a kernel that does need it fails, rather than get another.
"""

import re
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from jax_gpuops._kernels import nvrtc_headers, syntax
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.nvrtc import Binary
from jax_gpuops._kernels.sources import Files
from jax_gpuops._kernels.syntax import Directive, Unit

# Where the file "main" takes what the source turns out to need, before it and after it.
BEFORE, AFTER = "// Before the source.", "// After the source."

_ERROR = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_ON_DEVICE = {"__global__", "__device__", "__constant__"}
_FILLED = re.compile(rb"\bcuda(?:MemcpyToSymbol\w*\s*\(|GetSymbolAddress\s*\([^,;]*,)\s*(\w+)")
# Macros that a build defines for another platform, or reserved ones.
_NOT_FROM_HEADERS = re.compile(r"_.*|defined|NDEBUG|WIN32|CUDA(RT)?_VERSION|.*(ROCM|HIP).*")


class Wanted(NamedTuple):
    # The kernel, with any template arguments.
    function: str
    # Other text that may name things in the source.
    arguments: tuple[str, ...]
    # The variables that an operand fills.
    constants: tuple[str, ...]
    # The declaration of the kernel that calls it.
    entry: str
    options: tuple[str, ...]

    def __call__(self, files: Files, compile: Callable[..., Binary]) -> Binary:
        return _Extraction(self, files, compile).run()


class _Edit(NamedTuple):
    file: str
    start: int
    end: int
    # Line breaks and directives stay beside it.
    replacement: bytes = b""


class _Extraction:
    def __init__(self, wanted: Wanted, files: Files, compile: Callable[..., Binary]) -> None:
        self._wanted, self._main, self._compile = wanted, files["main"], compile
        self._program = syntax.Program({k: text for k, text in files.items() if k != "main"})
        self._name = wanted.function.partition("<")[0].rpartition(":")[2].strip()
        self._kernels = [
            unit
            for unit in self._program.units
            if self._name in unit.names and "__global__" in unit.words
        ]
        self._edits: list[_Edit] = []
        # For each thing that was left out: the names that it declared, and why.
        self._reasons: list[tuple[Collection[str], str]] = []
        self._headers_left_out: dict[str, str] = {}
        self._before, self._after = "", "\n".join([*self._namespaces(), *self._cluster()])

    def run(self) -> Binary:
        self._hide_unfilled_variables()
        missing = [name for name in self._includes() if not nvrtc_headers.exists(name)]
        if not missing:
            try:
                return self._attempt()
            except CompileError:
                pass
        kept = self._keep_what_is_reached()
        words = {word for unit in kept for word in unit.words}
        self._before = nvrtc_headers.implied_by(words)
        for name in self._includes():
            if name in missing:
                self._leave_out_header(name, "was not found")
            elif nvrtc_headers.is_unused(name, words):
                self._leave_out_header(name, "")
        self._require_known_conditions(kept, missing)
        while True:
            try:
                return self._attempt()
            except CompileError as error:
                log = str(error)
            if not (self._leave_out_broken_headers(log) or self._leave_out_broken(kept, log)):
                raise CompileError(log.rstrip() + self._explanation(log))

    def _attempt(self) -> Binary:
        texts = {name: bytearray(text) for name, text in self._program.texts.items()}
        for file, start, end, _ in self._edits:
            texts[file][start:end] = syntax.blanked(self._program.texts[file][start:end])
        for file, directives in self._program.directives.items():
            for each in directives:
                if each.header not in self._headers_left_out and not _is_unrolling(each):
                    texts[file][each.start : each.end] = self._program.texts[file][each.start : each.end]
        for edit in sorted(self._edits, reverse=True):
            if not any(a.file == edit.file and a.start < edit.start < a.end for a in self._edits):
                texts[edit.file][edit.start : edit.start] = edit.replacement
        main = self._main.replace(BEFORE, self._before).replace(AFTER, self._after)
        files = {name: text.decode() for name, text in texts.items()} | {"main": main}
        return self._compile(files, self._wanted.constants)

    def _namespaces(self) -> Iterator[str]:
        """So that the kernel and its constants need no qualified names."""
        if "::" not in self._wanted.function.partition("<")[0]:
            for space in sorted({unit.namespace for unit in self._kernels} - {()}):
                opened = "".join(f"namespace {name} {{" for name in space)
                yield f"{opened}{'}' * len(space)} using namespace {'::'.join(space)};"

    def _cluster(self) -> Iterator[str]:
        """Moves the kernel's cluster shape to the one that calls it."""
        for unit in self._kernels:
            head = self._program.texts[unit.file][unit.start : unit.body]
            if match := re.search(rb"__cluster_dims__\s*(\((?:[^()]|\([^()]*\))*\))", head):
                self._edits.append(_Edit(unit.file, *(unit.start + i for i in match.span())))
                yield f'extern "C" __attribute__((cluster_dims{match[1].decode()})) {self._wanted.entry};'

    def _hide_unfilled_variables(self) -> None:
        """Without the host code that fills one, the kernel would read zeros."""
        texts = self._program.texts
        filled = {name.decode() for text in texts.values() for name in _FILLED.findall(text)}
        for unit in (each for each in self._program.units if each.kind == "variable"):
            names = unit.names & filled if unit.words & _ON_DEVICE else frozenset()
            if "__constant__" in unit.words and "extern" not in unit.words:
                names |= unit.uninitialized
            for token in syntax.tokens(texts[unit.file], unit.start, unit.end):
                name = token.text.decode(errors="replace")
                if name in names and name not in self._wanted.constants:
                    self._edits.append(_Edit(unit.file, token.start, token.start, b"gpuops_unfilled_"))
                    self._explain(
                        unit,
                        [name],
                        f"host code fills it. Give the signature a uniform operand {name}, and "
                        "list it in constants",
                    )

    def _includes(self) -> list[str]:
        """Those that are not the user's own files."""
        names = (each.header for own in self._program.directives.values() for each in own)
        return [name for name in dict.fromkeys(names) if name and name not in self._program.texts]

    def _leave_out_header(self, name: str, reason: str) -> None:
        self._headers_left_out[name] = reason
        for file, directives in self._program.directives.items():
            self._edits += [_Edit(file, a.start, a.end) for a in directives if a.header == name]

    def _keep_what_is_reached(self) -> list[Unit]:
        program, wanted, possible = self._program, self._wanted, []
        for unit in program.units:
            if self._is_host_code(unit):
                self._explain(unit, unit.names, "it is host code")
            elif unit.kind != "instantiation":
                possible.append(unit)
        roots = " ".join([wanted.function, *wanted.arguments, *wanted.constants, *wanted.options])
        kept = program.needed_by(syntax.words_in(roots.encode()), possible)
        self._edits += [_Edit(*unit[:3]) for unit in set(program.units).difference(kept)]
        return kept

    def _is_host_code(self, unit: Unit) -> bool:
        """Beyond doubt. A function with no mark may be meant for the device."""
        if unit.kind != "function" or unit.words & _ON_DEVICE:
            return False
        launches = b"<<<" in self._program.texts[unit.file][unit.start : unit.end]
        return launches or "__host__" in unit.words or (self._name in unit.names and bool(self._kernels))

    def _require_known_conditions(self, kept: Iterable[Unit], missing: Collection[str]) -> None:
        """A header of the user's that is missing might have chosen other code."""
        program = self._program
        own = [
            name
            for directives in program.directives.values()
            for each in directives
            if (name := each.header) in missing and each.rest.startswith(b'"')
            and not nvrtc_headers.is_of_a_host_library(name)
        ]
        if not own:
            return
        used = {word for unit in kept for word in unit.words}
        settled = syntax.words_in(re.sub(r"-[DU]", " ", " ".join(self._wanted.options)).encode())
        for file, directives in program.directives.items():
            spans = [(a.start, a.end) for a in kept if a.file == file and a.names]
            spans += [(a.start, a.end) for a in directives if a.defined in used]
            for condition, end in _conditions(directives):
                if not any(start < end and condition.start < stop for start, stop in spans):
                    continue
                for word in sorted(syntax.words_in(condition.rest) - settled):
                    is_default = condition.kind == "ifndef" and word in used
                    if (word not in program.macros or is_default) and not _NOT_FROM_HEADERS.fullmatch(word):
                        raise CompileError(
                            f'{program.place(file, condition.start)}: {self._name} depends on '
                            f'{word}, which "{own[0]}" may define, but that was not found. Name '
                            f"its folder in include_dirs, or put -D{word}=... or -U{word} in options."
                        )

    def _errors(self, log: str) -> Iterator[tuple[str, int, str]]:
        return ((file, int(line), text) for file, line, text in _ERROR.findall(log))

    def _leave_out_broken_headers(self, log: str) -> bool:
        """The log does not say which header included the one that fails, so each is tried alone."""
        own = {"main", "signature", *map(self._program.name_of, self._program.texts)}
        if next(self._errors(log), ["main"])[0] in own or "detected during" in log.split("\n\n")[0]:
            return False
        before = len(self._headers_left_out)
        for name in (name for name in self._includes() if name not in self._headers_left_out):
            try:
                self._compile({"main": f"#include <{name}>"})
            except CompileError:
                self._leave_out_header(name, "is not written for NVRTC")
        return len(self._headers_left_out) > before

    def _leave_out_broken(self, kept: Iterable[Unit], log: str) -> bool:
        program, before = self._program, len(self._edits)
        for file, line, message in self._errors(log):
            for unit in (each for each in kept if program.name_of(each.file) == file):

                def has_line(own: Unit) -> bool:
                    return program.line_of(own.file, own.start) <= line <= program.line_of(own.file, own.end)

                own = next(filter(has_line, unit.members), unit)
                if has_line(own) and own not in self._kernels and (edit := self._cure(own, message, before)):
                    self._edits.append(edit)
                    self._explain(own, own.names or own.words, f"line {line} does not compile: {message}")
        return len(self._edits) > before

    def _cure(self, unit: Unit, message: str, settled: int) -> _Edit | None:
        """`settled` is the number of edits that the compiler has seen."""
        stub, removal = _Edit(unit.file, unit.body, unit.end, b";"), _Edit(*unit[:3])
        if removal in self._edits or stub in self._edits[settled:]:
            return None
        if unit.body < unit.end and stub not in self._edits:
            return stub
        # Another overload might take its place, unless it is for a library that is not there.
        is_special = b"<" in self._program.texts[unit.file][unit.start : unit.body]
        may_be_replaced = unit.words & _ON_DEVICE or (unit.kind == "class" and is_special)
        rivals = sum(bool(each.names & unit.names) for each in self._program.units) > 1
        return None if may_be_replaced and rivals and '"::"' not in message else removal

    def _explain(self, unit: Unit, names: Collection[str], reason: str) -> None:
        label = ", ".join(sorted(unit.names & set(names))) or "A declaration"
        text = f"{label}, at {self._program.place(unit.file, unit.start)}, was left out: {reason}."
        self._reasons.append((names if unit.names else (), text))

    def _explanation(self, log: str) -> str:
        """What was left out, as far as the errors name it. A linker's have it within other names."""
        lines: list[str] = []
        said = " ".join([*(text for *_, text in self._errors(log)), *re.findall("ptxas.*", log)])
        for names, text in reversed(self._reasons):
            if any(re.search(rf'["\s:]{name}\b|{len(name)}{name}', said) for name in names):
                lines.append(text)
                said += f" {text.partition('left out')[2]}"
        for reason in dict.fromkeys(filter(None, self._headers_left_out.values())):
            names = [name for name, own in self._headers_left_out.items() if own == reason]
            lines.append(f"Each of these headers {reason}, and was left out: {', '.join(names)}.")
        return "".join(f"\n{line}" for line in dict.fromkeys(lines))


def _is_unrolling(directive: Directive) -> bool:
    """It goes with its loop."""
    return directive.kind == "pragma" and directive.rest.startswith((b"unroll", b"omp"))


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
