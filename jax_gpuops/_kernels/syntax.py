"""Finds the declarations in C++ and CUDA files, with tree-sitter's grammar.

No preprocessor has run, since a file's headers may be missing. So the grammar first gets an outline,
in which nothing has moved, but which lacks what only a preprocessor could make sense of.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import tree_sitter
import tree_sitter_cuda

_COMMENT = rb"//(?:\\\r?\n|[^\n])*|/\*.*?\*/"
_LITERAL = rb"""(?:u8|[uUL])?R"(?P<tag>\w*)\(.*?\)(?P=tag)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'"""
_TOKEN = re.compile(
    rb"""(?P<directive>\#(?:\\\r?\n|%s|"[^"\n]*"|[^\n])*)|(?P<comment>%s)|%s|\d[\w.']*|\w+|\S"""
    % (_COMMENT, _COMMENT, _LITERAL),
    re.DOTALL,
)
_DIRECTIVE = re.compile(rb"#\s*(\w*)\s*(.*)", re.DOTALL)
_DEFINITION = re.compile(rb"(\w*)(\([^)]*\))?(.*)", re.DOTALL)
_CLOSING = {b"(": b")", b"{": b"}"}
_SPECIFIERS = {"inline", "static", "extern", "constexpr"}
_CLASSES = "struct_specifier", "class_specifier", "union_specifier"


class Token(NamedTuple):
    text: bytes
    start: int
    end: int


class Directive(NamedTuple):
    # Such as "include".
    kind: str
    rest: bytes
    start: int
    end: int

    @property
    def header(self) -> str:
        """What it includes, if anything."""
        match = re.match(rb'[<"](.+?)[>"]', self.rest) if self.kind == "include" else None
        return match[1].decode(errors="replace") if match else ""

    @property
    def defined(self) -> str:
        """The macro that it defines, if any."""
        return _DEFINITION.findall(self.rest)[0][0].decode() if self.kind == "define" else ""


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
    namespace: tuple[str, ...]
    members: tuple["Unit", ...]
    # Its variables that have no initializer.
    uninitialized: frozenset[str]


def parse(text: bytes) -> tree_sitter.Node:
    return tree_sitter.Parser(_language()).parse(text).root_node


@functools.cache
def _language() -> tree_sitter.Language:
    return tree_sitter.Language(tree_sitter_cuda.language())


def tokens(text: bytes, start: int = 0, end: int | None = None) -> list[Token]:
    """A directive is one, and a comment none."""
    matches = _TOKEN.finditer(text, start, len(text) if end is None else end)
    return [Token(each[0], *each.span()) for each in matches if not each["comment"]]


def words_in(text: bytes) -> set[str]:
    own = (each.text for each in tokens(text.replace(b"#", b" ")))
    return {each.decode() for each in own if re.fullmatch(rb"[A-Za-z_]\w*", each)}


def blanked(text: bytes) -> bytes:
    return re.sub(rb"[^\n]", b" ", text)


class Program:
    """A source and the files that it includes."""

    def __init__(self, files: Mapping[str, str]) -> None:
        self.texts = {name: text.encode() for name, text in files.items()}
        self._tokens = {name: tokens(text) for name, text in self.texts.items()}
        self.directives = {name: list(_directives(own)) for name, own in self._tokens.items()}
        #: What each macro stands for, in all of its definitions.
        self.macros: dict[str, bytes] = {}
        self._with_parameters: set[str] = set()
        for own in self.directives.values():
            for each in (each for each in own if each.kind == "define"):
                name, parameters, body = _DEFINITION.findall(each.rest)[0]
                self.macros[name.decode()] = self.macros.get(name.decode(), b"") + body + b"\n"
                self._with_parameters |= {name.decode()} if parameters else set()
        self._expansion = functools.cache(lambda name: words_in(self.macros[name]))
        self.units = [
            unit for name in files for unit in self._units(name, parse(self._outline(name)), ())
        ]

    def with_expansions(self, words: Iterable[str]) -> frozenset[str]:
        found, new = set[str](), set(words)
        while new:
            found |= new
            new = {w for name in new if name in self.macros for w in self._expansion(name)} - found
        return frozenset(found)

    def needed_by(self, words: Iterable[str], units: Iterable[Unit]) -> list[Unit]:
        """Those of the units that the words may refer to, however indirectly."""
        found, rest, needed = set(self.with_expansions(words)), list(units), []
        while new := [each for each in rest if not each.names or each.names & found]:
            rest = [each for each in rest if each.names and not each.names & found]
            needed += new
            found.update(*(each.words for each in new))
        return needed

    def line_of(self, file: str, offset: int) -> int:
        """As a compiler counts, after the #line with which a file from a folder starts."""
        text = self.texts[file]
        return text.count(b"\n", 0, offset) + (not text.startswith(b"#line 1 "))

    def name_of(self, file: str) -> str:
        match = re.match(rb'#line 1 "(.*)"', self.texts[file])
        return match[1].decode() if match else file

    def place(self, file: str, offset: int) -> str:
        return f"{self.name_of(file)}({self.line_of(file, offset)})"

    def _outline(self, file: str) -> bytes:
        """With no directives, no macros that stand for keywords, and empty function bodies."""
        text, own = bytearray(self.texts[file]), self._tokens[file]
        index, previous = 0, b";"
        while index < len(own):
            token, last, start, end = own[index].text, index, b"", b""
            if token == b"{" and previous in (b")", b"const", b"noexcept"):
                last, start, end = _closing(own, index), b"{", b"}"
            elif (name := token.decode(errors="replace")) in self.macros:
                is_called = name in self._with_parameters and index + 1 < len(own)
                call = _closing(own, index + 1) if is_called and own[index + 1].text == b"(" else index
                words = self.with_expansions([name])
                if any(re.search(rb"[;}]", self.macros.get(each, b"")) for each in words):
                    last, start, end = call, b"_", b";"
                elif self._is_specifier(words):
                    last = call
                else:
                    start = token
            elif not token.startswith(b"#"):
                start = token
            span = slice(own[index].start, own[last].end)
            inside = blanked(bytes(text[span]))[len(start) :]
            text[span] = (start + inside)[: span.stop - span.start - len(end)] + end
            index, previous = last + 1, end or start or previous
        return bytes(text)

    def _is_specifier(self, words: frozenset[str]) -> bool:
        """Of a macro, with all words that it expands to."""
        bodies = b" ".join(self.macros.get(each, b"") for each in words)
        outside = re.sub(rb"(?s)\(.*\)|\\", b"", bodies).decode(errors="replace").split()
        return all(
            word in _SPECIFIERS or word in self.macros or re.fullmatch(r"__\w+__", word)
            for word in outside
        ) and (bool(outside) or b"(" not in bodies)

    def _units(self, file: str, scope: tree_sitter.Node, space: tuple[str, ...]) -> Iterator[Unit]:
        """What the grammar cannot read joins the declaration that follows it."""
        nodes: list[tree_sitter.Node] = []
        children = [each for each in scope.children if each.type not in ("comment", "{", "}")]
        for node, after in zip(children, [*children[1:], None], strict=False):
            body = node.child_by_field_name("body")
            if body and body.type == "declaration_list":
                name = node.child_by_field_name("name")
                yield from self._units(file, body, (*space, text_of(name)) if name else space)
                nodes = []
            elif node.type not in ("access_specifier", ":"):
                nodes.append(node)
                if text_of(node).endswith((";", "}")) and not (after and after.type == ";"):
                    yield self._unit(file, nodes, space)
                    nodes = []

    def _unit(self, file: str, nodes: list[tree_sitter.Node], space: tuple[str, ...]) -> Unit:
        start, end = nodes[0].start_byte, nodes[-1].end_byte
        node = [each for each in nodes if each.type != ";" or each is nodes[0]][-1]
        while node.type in ("template_declaration", "linkage_specification"):
            node = node.named_children[-1]
        declarators = node.children_by_field_name("declarator")
        kind, members = "other", tuple[Unit, ...]()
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
                members = tuple(a for a in self._units(file, inside, space) if a.kind == "function")
        bodies = "compound_statement", "field_initializer_list", "field_declaration_list"
        body = next((each.start_byte for each in node.children if each.type in bodies), end)
        names = {name for each in nodes for name in _declared(each)}
        bare = (each for each in declarators if each.type != "init_declarator")
        text = self.texts[file][start:end]
        return Unit(
            file,
            start,
            end,
            body,
            frozenset(() if "operator" in names else names),
            self.with_expansions(words_in(text)),
            kind,
            space,
            members,
            frozenset(name for each in bare for name in _declared(each) if kind == "variable"),
        )


def text_of(node: tree_sitter.Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _directives(own: list[Token]) -> Iterator[Directive]:
    for token in own:
        if match := _DIRECTIVE.fullmatch(token.text):
            yield Directive(match[1].decode(), match[2], token.start, token.end)


def _closing(own: list[Token], index: int) -> int:
    """The bracket that closes this one. Each branch of an #if starts at the same depth."""
    opening, depth, at_conditions = own[index].text, 0, []
    for last in range(index, len(own)):
        token = own[last].text
        if re.match(rb"#\s*if", token):
            at_conditions.append(depth)
        elif re.match(rb"#\s*(el|endif)", token) and at_conditions:
            depth = depth if b"endif" in token else at_conditions[-1]
            at_conditions = at_conditions[:-1] if b"endif" in token else at_conditions
        depth += (token == opening) - (token == _CLOSING[opening])
        if depth == 0:
            return last
    return len(own) - 1


def _is_function(declarator: tree_sitter.Node) -> bool:
    if declarator.type == "function_declarator":
        return declarator.named_children[0].type != "parenthesized_declarator"
    is_indirect = declarator.type in ("pointer_declarator", "reference_declarator")
    return is_indirect and _is_function(declarator.named_children[-1])


def _declared(node: tree_sitter.Node) -> Iterator[str]:
    if node.type.startswith("operator_"):
        yield "operator"
    elif node.type.endswith("identifier") and not node.children:
        yield text_of(node)
    elif node.type == "using_declaration":
        is_directive = any(each.type == "namespace" for each in node.children)
        yield from () if is_directive else _declared(node.named_children[-1])
    elif node.type == "enumerator_list":
        yield from (name for each in node.named_children for name in _declared(each))
    elif node.type in (
        "template_declaration",
        "linkage_specification",
        "reference_declarator",
        "parenthesized_declarator",
    ):
        yield from _declared(node.named_children[-1])
    else:
        own = node.child_by_field_name("type")
        inner = [own] if own and own.child_by_field_name("body") else []
        inner += node.children_by_field_name("body") if node.type == "enum_specifier" else []
        for each in (*inner, *map(node.children_by_field_name, ("name", "declarator"))):
            for child in each if isinstance(each, list) else [each]:
                yield from _declared(child)
