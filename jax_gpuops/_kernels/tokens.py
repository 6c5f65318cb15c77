"""Cuts C++ into tokens as a preprocessor would, and gives a parser an outline of them.

No preprocessor can run, since a file's headers may be missing. In the outline nothing has moved,
but it lacks what only a preprocessor could make sense of.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

_COMMENT = rb"//(?:\\\r?\n|[^\n])*|/\*.*?\*/"
_STRING = rb'(?:u8|[uUL])?R"(?P<tag>\w*)\(.*?\)(?P=tag)"|"(?:\\.|[^"\\\n])*"'
_TOKEN = re.compile(
    rb"""\#(?:\\\r?\n|%s|"[^"\n]*"|[^\n])*|(?P<comment>%s)|%s|'(?:\\.|[^'\\\n])+'|\d[\w.']*|\w+|\S"""
    % (_COMMENT, _COMMENT, _STRING),
    re.DOTALL,
)
_DIRECTIVE = re.compile(rb"#\s*(\w*)\s*(.*)", re.DOTALL)
_DEFINITION = re.compile(rb"(\w*)(\([^)]*\))?(.*)", re.DOTALL)
_ATTRIBUTES = {"__align__", "__attribute__", "__cluster_dims__", "__launch_bounds__", "__maxnreg__"}
_SPECIFIER = re.compile(r"inline|static|extern|constexpr|alignas|__\w+__")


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


def tokens(text: bytes, start: int = 0, end: int | None = None) -> list[Token]:
    """A directive is one, and a comment none."""
    matches = _TOKEN.finditer(text, start, len(text) if end is None else end)
    return [Token(each[0], *each.span()) for each in matches if not each["comment"]]


def directives(own: Iterable[Token]) -> Iterator[Directive]:
    for token in own:
        if match := _DIRECTIVE.fullmatch(token.text):
            yield Directive(match[1].decode(), match[2], token.start, token.end)


def words_in(text: bytes) -> set[str]:
    own = (each.text for each in tokens(text.replace(b"#", b" ")))
    return {each.decode() for each in own if re.fullmatch(rb"[A-Za-z_]\w*", each)}


def blanked(text: bytes) -> bytes:
    return re.sub(rb"[^\n]", b" ", text)


class Macros:
    def __init__(self, all_directives: Iterable[Directive]) -> None:
        # What each stands for, in all of its definitions.
        self._bodies: dict[str, bytes] = {}
        self._with_parameters = set(_ATTRIBUTES)
        for each in (each for each in all_directives if each.defined):
            _, parameters, body = _DEFINITION.findall(each.rest)[0]
            body = b" ".join(a.text for a in tokens(body.replace(b"#", b" ")) if a.text != b"\\")
            self._bodies[each.defined] = self._bodies.get(each.defined, b"") + body + b"\n"
            self._with_parameters |= {each.defined} if parameters else set()
        self._words = functools.cache(lambda name: words_in(self._bodies[name]))

    def __contains__(self, name: str) -> bool:
        return name in self._bodies

    def with_expansions(self, words: Iterable[str]) -> frozenset[str]:
        found, new = set[str](), set(words)
        while new:
            found |= new
            new = {word for name in new if name in self for word in self._words(name)} - found
        return frozenset(found)

    def outline(self, text: bytes, own: Sequence[Token]) -> bytes:
        """It has empty function bodies, no directives or attributes, and no macros for keywords.
        One that stands for whole declarations is a statement.
        """
        outline, index, previous = bytearray(text), 0, b";"
        while index < len(own):
            token, last = own[index].text, index
            start, end = b"" if token.startswith(b"#") else token, b""
            if token == b"{" and previous in (b")", b"const", b"noexcept"):
                last, end = _closing(own, index), b"}"
            elif (name := token.decode(errors="replace")) in self or name in _ATTRIBUTES:
                is_called = name in self._with_parameters and own[index + 1 : index + 2]
                call = (
                    _closing(own, index + 1) if is_called and own[index + 1].text == b"(" else last
                )
                bodies = b"".join(self._bodies.get(a, b"") for a in self.with_expansions([name]))
                if re.search(rb"[;{}]", bodies):
                    last, start, end = call, b"_", b";"
                elif self._is_specifier(bodies):
                    last, start = call, b""
            first, stop = own[index].start, own[last].end
            inside = start + blanked(text[first:stop])[len(start) :]
            outline[first:stop] = inside[: len(inside) - len(end)] + end
            index, previous = last + 1, end or start or previous
        return bytes(outline)

    def _is_specifier(self, bodies: bytes) -> bool:
        outside = re.sub(rb"(?<=\w) \(.*\)", b"", bodies).decode(errors="replace").split()
        return all(_SPECIFIER.fullmatch(word) or word in self for word in outside)


def _closing(own: Sequence[Token], index: int) -> int:
    """The bracket that closes this one. Each branch of an #if starts at the same depth."""
    opening, depth, at_conditions = own[index].text, 0, []
    closing = b")" if opening == b"(" else b"}"
    for last in range(index, len(own)):
        token = own[last].text
        kind = token[1:].lstrip() if token.startswith(b"#") else b""
        if kind.startswith(b"if"):
            at_conditions.append(depth)
        elif kind.startswith(b"el") and at_conditions:
            depth = at_conditions[-1]
        elif kind.startswith(b"endif"):
            del at_conditions[-1:]
        depth += (token == opening) - (token == closing)
        if depth == 0:
            return last
    return len(own) - 1
