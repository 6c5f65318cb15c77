"""Refuses to differentiate a body that could get at a dual number's bits, or ask for its type.

The compiler refuses every conversion that would drop a slope, but it allows these.
"""

import re
from collections.abc import Collection, Iterator

import tree_sitter

from jax_gpuops._kernels import syntax, tokens
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.sources import Files

_WORDS = {
    *("reinterpret_cast", "union", "memcpy", "memmove", "asm", "__asm__", "__builtin_memcpy"),
    *("is_same", "is_same_v", "same_as", "is_floating_point", "is_floating_point_v"),
    *("floating_point", "is_arithmetic", "is_arithmetic_v"),
}
_CASTS = "static_cast", "bit_cast"


def refuse(name: str, files: Files, letters: Collection[str]) -> None:
    program = syntax.Program({file: text for file, text in files.items() if file != "body"})
    body = syntax.Program({"body": files["body"]})
    words = body.macros.with_expansions(tokens.words_in(body.texts["body"]))
    needed = program.needed_by(words, program.units)
    words = program.macros.with_expansions(words).union(*(unit.words for unit in needed))
    parts = [(body, "body", 0, len(body.texts["body"])), *((program, *a[:3]) for a in needed)]
    for own in body, program:
        for file, directives in own.directives.items():
            parts += [
                (own, file, each.end - len(each.rest) + len(each.defined), each.end)
                for each in directives
                if each.defined in words
            ]
    for own, file, start, end in parts:
        # As statements, which declarations can be too.
        opening, text = b"void f() {", own.texts[file][start:end].replace(b"\\\n", b" \n")
        for node in _suspects(syntax.parse(opening + text + b"\n;}"), letters):
            raise CompileError(
                f"{own.place(file, start + node.start_byte - len(opening))}: {name} cannot be "
                f"differentiated, since `{syntax.text_of(node)}` could lose a derivative. Compute "
                "with the values alone, or give the kernel vjp= or jvp=."
            )


def _suspects(root: tree_sitter.Node, letters: Collection[str]) -> Iterator[tree_sitter.Node]:
    nodes = [root]
    while nodes:
        node = nodes.pop()
        nodes += reversed(node.children)
        if _is_suspect(node, letters):
            yield node


def _is_suspect(node: tree_sitter.Node, letters: Collection[str]) -> bool:
    def field(name: str) -> str:
        return syntax.text_of(own) if (own := node.child_by_field_name(name)) else ""

    if not node.children:
        return syntax.text_of(node) in _WORDS
    if node.type == "sizeof_expression":
        return (field("type") or field("value")).strip("( )") in letters
    if node.type == "cast_expression" or field("name") in _CASTS:
        return bool(re.search("[*&]", field("type") + field("arguments")))
    return field("type") == "void" and field("declarator").startswith("*")
