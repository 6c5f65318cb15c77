"""Finds the declarations in C++ and CUDA files with tree-sitter's grammar, and leaves some out."""

import bisect
import functools
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import tree_sitter
import tree_sitter_cuda

from jax_gpuops._kernels import tokens

_CLASSES = "struct_specifier", "class_specifier", "union_specifier"
_BODIES = "compound_statement", "field_initializer_list", "field_declaration_list"
_WRAPPERS = "template_declaration", "linkage_specification"


class Edit(NamedTuple):
    """Puts text in place of code. Line breaks and directives stay."""

    file: str
    start: int
    end: int
    text: bytes = b""


class Unit(NamedTuple):
    """A declaration in a namespace, or a function in a class."""

    file: str
    start: int
    end: int
    # Where the part starts that a mere declaration would lack, or else `end`.
    body: int
    # What it declares. With none, as for an operator, no name tells whether it is used.
    names: frozenset[str]
    # All identifiers in it, with those of the macros that it uses.
    words: frozenset[str]
    # "function", "class", "variable", "instantiation" or "other".
    kind: str
    # From the outermost on. One with no name is "".
    namespace: tuple[str, ...]
    members: tuple["Unit", ...]
    # Its variables that have no initializer.
    uninitialized: frozenset[str]

    @property
    def removal(self) -> Edit:
        return Edit(self.file, self.start, self.end)


def parse(text: bytes) -> tree_sitter.Node:
    return tree_sitter.Parser(_language()).parse(text).root_node


@functools.cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_cuda.language())


def text_of(node: tree_sitter.Node) -> str:
    return (node.text or b"").decode(errors="replace")


class Program:
    """A source and the files that it includes."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.texts = {name: text.encode() for name, text in files.items()}
        all_tokens = {name: tokens.tokens(text) for name, text in self.texts.items()}
        self.directives = {name: list(tokens.directives(own)) for name, own in all_tokens.items()}
        every = [each for own in self.directives.values() for each in own]
        self.macros = tokens.Macros(every)
        headers = dict.fromkeys(each.header for each in every)
        self.outside_headers = [name for name in headers if name and name not in files]
        self._starts = {
            name: [each.start for each in own if not each.text.startswith(b"#")]
            for name, own in all_tokens.items()
        }
        self.units: list[Unit] = []
        for name, text in self.texts.items():
            root = parse(self.macros.outline(text, all_tokens[name]))
            self.units += self._units(name, root, ())

    def needed_by(self, words: Iterable[str], units: Iterable[Unit]) -> list[Unit]:
        """Those of the units that the words may refer to, however indirectly."""
        found, rest, needed = set(self.macros.with_expansions(words)), list(units), []
        while new := [each for each in rest if not each.names or each.names & found]:
            rest = [each for each in rest if each.names and not each.names & found]
            needed += new
            found.update(*(each.words for each in new))
        return needed

    def head(self, unit: Unit) -> bytes:
        return self.texts[unit.file][unit.start : unit.body]

    def line_of(self, file: str, offset: int) -> int:
        """As a compiler counts, after the #line with which a file from a folder starts."""
        text = self.texts[file]
        return text.count(b"\n", 0, offset) + (not text.startswith(b"#line 1 "))

    def name_of(self, file: str) -> str:
        match = re.match(rb'#line 1 "(.*)"', self.texts[file])
        return match[1].decode() if match else file

    def place(self, file: str, offset: int) -> str:
        return f"{self.name_of(file)}({self.line_of(file, offset)})"

    def at_line(self, units: Iterable[Unit], name: str, line: int) -> Iterator[Unit]:
        for unit in (each for each in units if self.name_of(each.file) == name):
            if self.line_of(unit.file, unit.start) <= line <= self.line_of(unit.file, unit.end):
                yield unit

    def without_headers(self, names: Collection[str]) -> list[Edit]:
        pairs = ((file, each) for file, own in self.directives.items() for each in own)
        return [Edit(file, each.start, each.end) for file, each in pairs if each.header in names]

    def edited(self, edits: Sequence[Edit]) -> dict[str, str]:
        files = {}
        for file, original in self.texts.items():
            text, own = bytearray(original), {each for each in edits if each.file == file}
            for _, start, end, _ in own:
                text[start:end] = tokens.blanked(original[start:end])
            for kind, rest, start, end in self.directives[file]:
                # Such a pragma goes with its loop.
                is_of_a_loop = kind == "pragma" and rest.startswith((b"unroll", b"omp"))
                if not is_of_a_loop and Edit(file, start, end) not in own:
                    text[start:end] = original[start:end]
            for _, start, _, new in sorted(own, reverse=True):
                if new and not any(each.start < start < each.end for each in own):
                    text[start:start] = new
            files[file] = text.decode()
        return files

    def _units(self, file: str, scope: tree_sitter.Node, space: tuple[str, ...]) -> Iterator[Unit]:
        """What the grammar cannot read joins the declaration that follows it."""
        nodes: list[tree_sitter.Node] = []
        position = 0
        children = [each for each in scope.children if each.type != "comment"]
        for node, after in zip(children, [*children[1:], None], strict=False):
            body, last = node.child_by_field_name("body"), _innermost(node)
            if body and body.type == "declaration_list":
                name = node.child_by_field_name("name")
                yield from self._units(file, body, (*space, text_of(name) if name else ""))
            elif node.type not in ("{", "}", "access_specifier", ":"):
                nodes.append(node)
                ends = ";" if last.type in (*_CLASSES, "enum_specifier") else (";", "}")
                if not text_of(node).endswith(ends) or (after and after.type == ";" and after.text):
                    continue
                # The outline lacks any macros that it starts with.
                start = self._starts[file][bisect.bisect_left(self._starts[file], position)]
                yield self._unit(file, nodes, start, space)
            nodes, position = [], node.end_byte

    def _unit(
        self, file: str, nodes: list[tree_sitter.Node], start: int, space: tuple[str, ...]
    ) -> Unit:
        end = nodes[-1].end_byte
        node = _innermost(next((each for each in reversed(nodes) if each.type != ";"), nodes[0]))
        declarators = node.children_by_field_name("declarator")
        kind, members = "other", []
        if node.type == "template_instantiation":
            kind = "instantiation"
        elif node.type == "function_definition" or any(map(_is_function, declarators)):
            kind = "function"
        elif node.type == "declaration":
            kind = "variable"
        elif node.type in _CLASSES:
            kind = "class"
        for each in filter(None, (node, node.child_by_field_name("type"))):
            if each.type in _CLASSES and (inside := each.child_by_field_name("body")):
                members += [a for a in self._units(file, inside, space) if a.kind == "function"]
        names = {name for each in nodes for name in _declared(each)}
        is_clear = kind == "function" or not any(each.has_error for each in nodes)
        bare = (each for each in declarators if each.type != "init_declarator")
        return Unit(
            file,
            start,
            end,
            next((each.start_byte for each in node.children if each.type in _BODIES), end),
            frozenset(names) if is_clear and names.isdisjoint(["operator", ""]) else frozenset(),
            self.macros.with_expansions(tokens.words_in(self.texts[file][start:end])),
            kind,
            space,
            tuple(members),
            frozenset(name for each in bare for name in _declared(each) if kind == "variable"),
        )


def _innermost(node: tree_sitter.Node) -> tree_sitter.Node:
    return _innermost(node.named_children[-1]) if node.type in _WRAPPERS else node


def _is_function(declarator: tree_sitter.Node) -> bool:
    if declarator.type == "function_declarator":
        return declarator.named_children[0].type != "parenthesized_declarator"
    is_indirect = declarator.type in ("pointer_declarator", "reference_declarator")
    return is_indirect and _is_function(declarator.named_children[-1])


def _declared(node: tree_sitter.Node) -> Iterator[str]:
    inner = [*node.children_by_field_name("name"), *node.children_by_field_name("declarator")]
    if node.type.startswith("operator_"):
        yield "operator"
        return
    if node.type.endswith("identifier") and not node.children:
        yield text_of(node)
    elif node.type == "using_declaration":
        inner = [] if any(a.type == "namespace" for a in node.children) else node.named_children
    elif node.type in (*_WRAPPERS, "reference_declarator", "parenthesized_declarator"):
        inner = node.named_children[-1:]
    elif node.type == "enum_specifier" and (enumerators := node.child_by_field_name("body")):
        inner += enumerators.named_children
    elif (own := node.child_by_field_name("type")) and own.child_by_field_name("body"):
        inner.append(own)
    for each in inner:
        yield from _declared(each)
