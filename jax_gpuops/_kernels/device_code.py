"""Compiles one kernel out of a whole .cu file, which NVRTC would refuse for its host code.

A file that compiles is left as it is. Of any other, what the kernel cannot reach by name is left
out, and then whatever the compiler still objects to. A function or class loses its body first. So
it still takes part in overloading, and a kernel that does need it fails, rather than get another.
"""

import contextlib
import re
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from jax_gpuops._kernels import conditions, nvrtc_headers, tokens
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.nvrtc import Binary
from jax_gpuops._kernels.sources import Files
from jax_gpuops._kernels.syntax import Edit, Program, Unit

# Where the file "main" takes what the source turns out to need, before it and after it.
BEFORE, AFTER = "// Before the source.", "// After the source."

_ERROR = re.compile(r"^(.+)\((\d+)\): (?:catastrophic )?error[^:\n]*: (.*)", re.MULTILINE)
_ON_DEVICE = {"__global__", "__device__", "__constant__"}
_FILLED = re.compile(rb"\bcuda(?:MemcpyToSymbol\w*\s*\(|GetSymbolAddress\s*\([^,;]*,)\s*(\w+)")
_CLUSTER = re.compile(rb"__cluster_dims__\s*(\((?:[^()]|\([^()]*\))*\))")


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

    @property
    def name(self) -> str:
        return self.function.partition("<")[0].rpartition(":")[2].strip()

    def __call__(self, files: Files, compile: Callable[..., Binary]) -> Binary:
        program = Program({name: text for name, text in files.items() if name != "main"})
        kernels = [a for a in program.units if self.name in a.names and "__global__" in a.words]

        def extracted(some: list[Unit]) -> Binary:
            rivals = [unit for unit in kernels if unit not in some]
            return _Extraction(self, program, some, rivals, files["main"], compile).run()

        try:
            return extracted(kernels)
        except CompileError as error:
            if "cannot determine which instance" not in str(error):
                raise
            failures = [str(error)]
        # Of several overloads, the first whose parameters suit the arguments.
        special = [unit for unit in kernels if re.match(rb"template\s*<\s*>", program.head(unit))]
        for unit in (each for each in kernels if each.body < each.end and each not in special):
            try:
                return extracted([unit, *special * program.head(unit).startswith(b"template")])
            except CompileError as error:
                failures.append(
                    f"As the overload at {program.place(unit.file, unit.start)}, {error}"
                )
        raise CompileError("\n".join(failures[1:] or failures))


class _Extraction:
    def __init__(
        self,
        wanted: Wanted,
        program: Program,
        kernels: list[Unit],
        rivals: list[Unit],
        main: str,
        compile: Callable[..., Binary],
    ) -> None:
        self._wanted, self._program, self._kernels = wanted, program, kernels
        self._compile, self._edits = compile, [unit.removal for unit in rivals]
        # For each thing that was left out: the names that it declared, and why.
        self._reasons: list[tuple[Collection[str], str]] = []
        self._headers = {name: nvrtc_headers.exists(name) for name in program.outside_headers}
        self._broken_headers: list[str] = []
        self._main = main.replace(AFTER, "\n".join([*self._namespaces(), *self._cluster()]))
        self._hide_unfilled_variables()

    def run(self) -> Binary:
        program, wanted = self._program, self._wanted
        missing = [name for name, exists in self._headers.items() if not exists]
        if not missing:
            with contextlib.suppress(CompileError):
                return self._attempt("", [])
        possible = [unit for unit in program.units if self._may_be_device_code(unit)]
        roots = tokens.words_in(" ".join([wanted.function, *wanted.arguments]).encode())
        roots |= {*wanted.constants, *conditions.macros_in(wanted.options)}
        kept = program.needed_by(roots, possible)
        conditions.require_settled(wanted.name, program, kept, missing, wanted.options)
        while True:
            words = {word for unit in kept for word in unit.words}
            unused = [name for name in self._headers if nvrtc_headers.is_unused(name, words)]
            edits = program.without_headers([*missing, *unused, *self._broken_headers])
            edits += [unit.removal for unit in set(program.units).difference(kept)]
            try:
                return self._attempt(nvrtc_headers.implied_by(words), edits)
            except CompileError as error:
                log = str(error)
            # A macro may have pasted a name together.
            roots |= set(re.findall(r'identifier "(\w+)" is undefined', log))
            if len(more := program.needed_by(roots, possible)) > len(kept):
                kept = more
            elif not (self._leave_out_broken_headers(log, missing) or self._cure(kept, log)):
                raise CompileError(log.rstrip() + self._explanation(log, missing))

    def _attempt(self, before: str, edits: list[Edit]) -> Binary:
        files = self._program.edited([*self._edits, *edits])
        main = self._main.replace(BEFORE, before)
        return self._compile(files | {"main": main}, self._wanted.constants)

    def _namespaces(self) -> Iterator[str]:
        """So that the kernel and its constants need no qualified names. An #if may hide one."""
        if "::" not in self._wanted.function.partition("<")[0]:
            for space in sorted({unit.namespace for unit in self._kernels if any(unit.namespace)}):
                opened = "".join(f"namespace {name} {{" for name in space)
                path = "::".join(filter(None, space))
                yield f"{opened}{'}' * len(space)} using namespace {path};"

    def _cluster(self) -> Iterator[str]:
        """Moves the kernel's cluster shape to the one that calls it."""
        for unit in self._kernels:
            if match := _CLUSTER.search(self._program.head(unit)):
                start, end = (unit.start + i for i in match.span())
                self._edits.append(Edit(unit.file, start, end))
                shape = match[1].decode()
                yield f'extern "C" __attribute__((cluster_dims{shape})) {self._wanted.entry};'

    def _hide_unfilled_variables(self) -> None:
        """Without the host code that fills one, the kernel would read zeros."""
        texts = self._program.texts
        filled = {name.decode() for text in texts.values() for name in _FILLED.findall(text)}
        for unit in (each for each in self._program.units if each.kind == "variable"):
            names = unit.names & filled if unit.words & _ON_DEVICE else frozenset()
            names |= unit.uninitialized if "__constant__" in unit.words else frozenset()
            for token in tokens.tokens(texts[unit.file], unit.start, unit.end):
                name = token.text.decode(errors="replace")
                if name in names and name not in self._wanted.constants:
                    self._edits.append(Edit(unit.file, token.start, token.start, b"gpuops_no_"))
                    cure = f"Give the signature a uniform operand {name}, and list it in constants"
                    self._explain(unit, {name}, f"host code fills it. {cure}")

    def _may_be_device_code(self, unit: Unit) -> bool:
        """A function with no mark may be meant for the device, as NVRTC allows."""
        launches = b"<<<" in self._program.texts[unit.file][unit.start : unit.end]
        is_namesake = bool(self._kernels) and self._wanted.name in unit.names
        is_unmarked = unit.kind == "function" and not unit.words & _ON_DEVICE
        if is_unmarked and (launches or is_namesake or "__host__" in unit.words):
            self._explain(unit, unit.names - {self._wanted.name}, "it is host code")
            return False
        return unit.kind != "instantiation" and unit.removal not in self._edits

    def _leave_out_broken_headers(self, log: str, missing: Collection[str]) -> bool:
        """The log does not say which header included the one that fails, so each is tried alone."""
        own = {"main", "signature", *map(self._program.name_of, self._program.texts)}
        first = _ERROR.search(log)
        if not first or first[1] in own or "detected during" in log.split("\n\n")[0]:
            return False
        before = len(self._broken_headers)
        for name in [a for a in self._headers if a not in (*missing, *self._broken_headers)]:
            try:
                self._compile({"main": f"#include <{name}>"})
            except CompileError:
                self._broken_headers.append(name)
        return len(self._broken_headers) > before

    def _cure(self, kept: list[Unit], log: str) -> bool:
        """Leaves out what has errors. Returns whether there was any such thing."""
        program, seen, named = self._program, set(self._edits), set[str]()
        for file, line, message in _ERROR.findall(log):
            for outer in program.at_line(kept, file, int(line)):
                unit = next(program.at_line(outer.members, file, int(line)), outer)
                stub = Edit(unit.file, unit.body, unit.end, b";")
                edit = stub if unit.body < unit.end and stub not in seen else unit.removal
                # The error in a later overload may only echo that in an earlier one.
                if (
                    unit in self._kernels
                    or edit in self._edits
                    or (unit.names & named and "declar" in message)
                ):
                    continue
                if edit == stub or self._is_safe_to_remove(unit, message):
                    self._edits.append(edit)
                    named |= unit.names
                    self._explain(unit, unit.names, f"line {line} does not compile: {message}")
        return len(self._edits) > len(seen)

    def _is_safe_to_remove(self, unit: Unit, message: str) -> bool:
        """Another overload might take its place, unless it is for a library that is not there."""
        is_special = unit.kind == "class" and b"<" in self._program.head(unit)
        has_rivals = sum(bool(each.names & unit.names) for each in self._program.units) > 1
        said = message + "".join(self._causes(message))
        return '"::"' in said or not (has_rivals and (is_special or unit.words & _ON_DEVICE))

    def _explain(self, unit: Unit, names: Collection[str], reason: str) -> None:
        place = self._program.place(unit.file, unit.start)
        text = f"{', '.join(sorted(names))}, at {place}, was left out: {reason.rstrip('.')}."
        self._reasons.append((names, text))

    def _causes(self, messages: str) -> Iterator[str]:
        """What was left out, as far as they name it. A linker has it within other names."""
        for names, text in reversed(self._reasons):
            if any(re.search(rf"\b{name}\b|{len(name)}{name}", messages) for name in names):
                messages += "".join(re.findall(r' "\w+"', text))
                yield text

    def _explanation(self, log: str, missing: Collection[str]) -> str:
        messages = [*(text for *_, text in _ERROR.findall(log)), *re.findall("ptxas.*", log)]
        lines = dict.fromkeys(self._causes(" ".join(messages)))
        if f'identifier "{self._wanted.name}" is undefined' in log:
            kernels = (unit.names for unit in self._program.units if "__global__" in unit.words)
            names = ", ".join(sorted(set[str]().union(*kernels)))
            lines[f"Name one of the source's kernels as function: {names}."] = None
        for headers, reason in (missing, "not found"), (self._broken_headers, "not for NVRTC"):
            if headers:
                lines[f"These headers were left out, as {reason}: {', '.join(headers)}."] = None
        return "".join(f"\n{line}" for line in lines)
