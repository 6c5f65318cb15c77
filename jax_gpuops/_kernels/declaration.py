"""Parses a signature such as "T x[d], uniform T w[d] -> T y[d]"."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from jax_gpuops import _native
from jax_gpuops._core.arguments import ALL_DTYPES, FLOAT8_DTYPES

DTYPES = {dtype.name: dtype for dtype in ALL_DTYPES - FLOAT8_DTYPES}
# The operand that a reduction gets beside a masked array.
WHERE = "gpuops_where"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ITEM = re.compile(rf"(?:(uniform|symmetric)\s+)?({_NAME})\s+({_NAME})\s*(?:\[([^][]*)\])?")


class Item(NamedTuple):
    """An operand or a result."""

    name: str
    # A dtype's name, or a capital letter.
    type: str
    core: tuple[int | str, ...] = ()
    uniform: bool = False
    # A symmetric buffer, which is uniform too.
    symmetric: bool = False


class Declaration(NamedTuple):
    name: str
    operands: tuple[Item, ...]
    results: tuple[Item, ...]
    # Each static parameter's name, and "bool", "int" or "float".
    static: tuple[tuple[str, str], ...] = ()

    @property
    def items(self) -> tuple[Item, ...]:
        return self.operands + self.results

    @property
    def has_symmetric(self) -> bool:
        return any(item.symmetric for item in self.operands)

    @property
    def letters(self) -> list[str]:
        return list(dict.fromkeys(item.type for item in self.items if item.type not in DTYPES))

    @property
    def dimensions(self) -> list[str]:
        """The named core dimensions that the operands fix."""
        return _names_in(self.operands)

    @property
    def open_dimensions(self) -> list[str]:
        """Those that only results have."""
        return [name for name in _names_in(self.results) if name not in self.dimensions]

    @property
    def names(self) -> list[str]:
        own = [item.name for item in self.items]
        return [*own, *self.letters, *self.dimensions, *dict(self.static)]

    def with_types(self, types: Mapping[str, str]) -> "Declaration":
        """Puts dtypes in place of letters."""
        operands, results = (
            tuple(item._replace(type=types.get(item.type, item.type)) for item in items)
            for items in (self.operands, self.results)
        )
        return self._replace(operands=operands, results=results)


def _names_in(items: Iterable[Item]) -> list[str]:
    return list(dict.fromkeys(n for item in items for n in item.core if isinstance(n, str)))


def is_name(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(_NAME, text))


def split_list(text: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([") - (character in ")]")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts] if text.strip() else []


def parse(
    name: str, signature: str, static: Mapping[str, type] | None, takes_symmetric: bool = False
) -> Declaration:
    """With None for `static`, each dimension that only results have is a static integer."""
    if not isinstance(signature, str):
        raise TypeError(f"the signature must be a string, not {type(signature).__name__}")
    try:
        sides = signature.split("->")
        if len(sides) != 2:
            raise ValueError("it needs one -> between the operands and the results")
        operands, results = (tuple(map(_item, split_list(side))) for side in sides)
        declaration = Declaration(name, operands, results)
        kinds = dict.fromkeys(declaration.open_dimensions, int) if static is None else static
        declaration = declaration._replace(static=_static(kinds))
        _check(declaration)
        if declaration.has_symmetric and not takes_symmetric:
            raise ValueError("only kernels.cuda takes a symmetric buffer")
    except ValueError as error:
        raise ValueError(f"{name} has a bad signature {signature!r}: {error}") from None
    return declaration


def check_type(text: str, letters: Iterable[str]) -> None:
    if text not in DTYPES and text not in letters:
        raise ValueError(
            f"the type {text} must be a capital letter that an operand has, or one of "
            f"{', '.join(sorted(DTYPES))}"
        )


def _item(text: str) -> Item:
    if not (match := _ITEM.fullmatch(text)) or match[2] in ("uniform", "symmetric"):
        raise ValueError(f"{text!r} must be a type and a name, as in 'T x' or 'uniform int32 w[n]'")
    core = split_list(match[4] or "")
    for each in core:
        if not is_name(each) and not re.fullmatch("[0-9]+", each):
            raise ValueError(f"a dimension of {match[3]} must be a name or a number, not {each!r}")
    sizes = tuple(each if is_name(each) else int(each) for each in core)
    return Item(match[3], match[2], sizes, bool(match[1]), match[1] == "symmetric")


def _static(kinds: Mapping[str, type]) -> tuple[tuple[str, str], ...]:
    if not isinstance(kinds, Mapping):
        raise TypeError(f"static must map names to types, as {{'eps': float}} does, not {kinds!r}")
    for name, kind in kinds.items():
        if not is_name(name) or not any(kind is own for own in (bool, int, float)):
            raise ValueError(f"static must map names to bool, int or float, not {name!r} to {kind}")
    return tuple((name, kind.__name__) for name, kind in kinds.items())


def _check(own: Declaration) -> None:
    if not own.operands or not (own.results or own.has_symmetric):
        raise ValueError("it needs an operand and a result")
    letters = [item.type for item in own.operands if re.fullmatch("[A-Z]", item.type)]
    for item in own.items:
        check_type(item.type, letters)
    if uniform := [item.name for item in own.results if item.uniform]:
        raise ValueError(f"the result {uniform[0]} cannot be uniform or symmetric")
    for name in own.open_dimensions:
        if dict(own.static).get(name) != "int":
            raise ValueError(f"no operand has the dimension {name}, so it must be a static int")
    check_distinct(own.names)
    check_counts(len(own.items), len(own.dimensions) + len(own.static))


def check_distinct(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"the name {name} has two meanings")


def check_counts(buffers: int, values: int) -> None:
    if buffers > (most := _native.constants["most_buffers"]):
        raise ValueError(f"a kernel takes at most {most} arrays")
    if values > (most := _native.constants["most_values"]):
        raise ValueError(f"a kernel takes at most {most} sizes and static parameters")
