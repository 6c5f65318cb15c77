"""Parses a signature such as "T x[d], uniform T w[d] -> T y[d]"."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp

from jax_gpuops import _native
from jax_gpuops._core.arguments import ALL_DTYPES, FLOAT8_DTYPES
from jax_gpuops._kernels import formulas

DTYPES = {dtype.name: dtype for dtype in ALL_DTYPES - FLOAT8_DTYPES}
# The operand that a reduction gets beside a masked array.
WHERE = "gpuops_where"
_MARKS = "uniform", "symmetric", "inout", "optional"
_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_ITEM = re.compile(rf"((?:(?:{'|'.join(_MARKS)})\s+)*)({_NAME})\s+({_NAME})\s*(?:\[([^][]*)\])?")


class Item(NamedTuple):
    """An operand or a result."""

    name: str
    # A dtype's name, or a capital letter.
    type: str
    # Numbers, names and formulas.
    core: tuple[int | str, ...] = ()
    uniform: bool = False
    # A symmetric buffer, which is uniform too.
    symmetric: bool = False
    inout: bool = False
    optional: bool = False

    @property
    def is_inexact(self) -> bool:
        return bool(jnp.issubdtype(DTYPES[self.type], jnp.inexact))

    def shape(self, extents: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(extents[size] if isinstance(size, str) else size for size in self.core)

    def accumulated(self) -> "Item":
        """As the result of a reduction."""
        return self._replace(type="float32") if self.type in ("float16", "bfloat16") else self


class Declaration(NamedTuple):
    name: str
    operands: tuple[Item, ...]
    # The inout operands come first.
    results: tuple[Item, ...]
    # Each static parameter's name, and "bool", "int" or "float".
    static: tuple[tuple[str, str], ...] = ()
    # The optional operands that a call has left out.
    absent: tuple[Item, ...] = ()

    @property
    def items(self) -> tuple[Item, ...]:
        """One for each array that a kernel gets. An inout one is among the results."""
        return (*(item for item in self.operands if not item.inout), *self.results)

    @property
    def has_symmetric(self) -> bool:
        return any(item.symmetric for item in self.operands)

    @property
    def letters(self) -> list[str]:
        return list(dict.fromkeys(item.type for item in self.operands if item.type not in DTYPES))

    @property
    def dimensions(self) -> list[str]:
        """The named core dimensions that the operands fix."""
        texts = _texts_in(self.operands + self.absent)
        return [text for text in texts if is_name(text) and text not in dict(self.static)]

    @property
    def formulas(self) -> list[str]:
        return [text for text in _texts_in(self.items + self.absent) if not is_name(text)]

    @property
    def integers(self) -> list[str]:
        """What the formula of an extent may use."""
        return [*self.dimensions, *(name for name, kind in self.static if kind == "int")]

    @property
    def presence(self) -> dict[str, bool]:
        """A flag for each optional operand, under the name that a kernel knows."""
        items = self.operands + self.absent
        return {f"has_{item.name}": item in self.operands for item in items if item.optional}

    @property
    def names(self) -> list[str]:
        own = [item.name for item in self.items + self.absent]
        return [*own, *self.letters, *self.dimensions, *dict(self.static), *self.presence]

    def sizes_in(self, shapes: Iterable[tuple[Any, ...]]) -> dict[Any, Any]:
        """Each core dimension's size in the first of the operands' shapes that has it."""
        sizes: dict[Any, Any] = {}
        for item, shape in zip(self.operands, shapes, strict=True):
            sizes = dict(zip(item.core[::-1], shape[::-1], strict=False)) | sizes
        return sizes

    def extents(self, sizes: Mapping[str, Any], static: Iterable[int]) -> dict[str, Any]:
        """Each name and formula in a core dimension. `sizes` has those of the present operands."""
        known = {name: sizes.get(name, 0) for name in self.dimensions}
        known |= zip(dict(self.static), static, strict=True)
        return {text: known.get(text, 0) for text in _texts_in(self.absent)} | {
            text: known[text] if is_name(text) else formulas.evaluate(text, known)
            for text in _texts_in(self.items)
        }

    def with_types(self, types: Mapping[str, str]) -> "Declaration":
        """Puts dtypes in place of letters."""
        operands, results, absent = (
            tuple(item._replace(type=types.get(item.type, item.type)) for item in items)
            for items in (self.operands, self.results, self.absent)
        )
        return self._replace(operands=operands, results=results, absent=absent)

    def without(self, absent: Collection[Item]) -> "Declaration":
        present = tuple(item for item in self.operands if item not in absent)
        return self._replace(operands=present, absent=tuple(absent))


def _texts_in(items: Iterable[Item]) -> list[str]:
    return list(dict.fromkeys(n for item in items for n in item.core if isinstance(n, str)))


def is_name(text: Any) -> bool:
    return isinstance(text, str) and bool(re.fullmatch(_NAME, text))


def split_list(text: str) -> list[str]:
    """Splits at the commas that no bracket encloses."""
    parts, depth = [""], 0
    for character in text:
        depth += (character in "([{") - (character in ")]}")
        if character == "," and depth == 0:
            parts.append("")
        else:
            parts[-1] += character
    return [part.strip() for part in parts] if text.strip() else []


def parse(
    name: str, signature: str, static: Mapping[str, type] | None, marks: Collection[str]
) -> Declaration:
    """With None for `static`, each dimension that only results have is a static integer.

    `marks` are those that an operand may have beside `uniform`.
    """
    if not isinstance(signature, str):
        raise TypeError(f"the signature must be a string, not {type(signature).__name__}")
    try:
        left, *right = signature.split("->")
        operands = tuple(map(_item, split_list(left)))
        updated = tuple(item for item in operands if item.inout)
        if len(right) > 1 or not (right or updated):
            raise ValueError("it needs one -> between the operands and the results")
        results = tuple(map(_item, split_list("".join(right))))
        _check_marks(operands, results, marks)
        if static is None:
            fixed = _texts_in(operands)
            static = {n: int for n in _texts_in(results) if is_name(n) and n not in fixed}
        declaration = Declaration(name, operands, updated + results, _static(static))
        _check(declaration)
    except ValueError as error:
        raise ValueError(f"{name} has a bad signature {signature!r}: {error}") from None
    return declaration


def check_type(text: str, letters: Iterable[str]) -> None:
    if text not in DTYPES and text not in letters:
        raise ValueError(
            f"the type {text} must be a capital letter that an operand has which is not optional, "
            f"or one of {', '.join(sorted(DTYPES))}"
        )


def _item(text: str) -> Item:
    if not (match := _ITEM.fullmatch(text)) or match[2] in _MARKS:
        raise ValueError(f"{text!r} must be a type and a name, as in 'T x' or 'uniform int32 w[n]'")
    core = (
        int(each) if re.fullmatch("[0-9]+", each) else formulas.normalized(each)
        for each in split_list(match[4] or "")
    )
    marks = {mark: mark in match[1].split() for mark in _MARKS}
    marks["uniform"] |= marks["symmetric"]
    return Item(match[3], match[2], tuple(core), **marks)


def _static(kinds: Mapping[str, type]) -> tuple[tuple[str, str], ...]:
    if not isinstance(kinds, Mapping):
        raise TypeError(f"static must map names to types, as {{'eps': float}} does, not {kinds!r}")
    for name, kind in kinds.items():
        if not is_name(name) or not any(kind is own for own in (bool, int, float)):
            raise ValueError(f"static must map names to bool, int or float, not {name!r} to {kind}")
    return tuple((name, kind.__name__) for name, kind in kinds.items())


def _check_marks(operands: Iterable[Item], results: Iterable[Item], marks: Collection[str]) -> None:
    for item in results:
        if any(getattr(item, mark) for mark in _MARKS):
            raise ValueError(f"the result {item.name} cannot be {' or '.join(_MARKS)}")
    for item in operands:
        if item.symmetric and "symmetric" not in marks:
            raise ValueError("only kernels.cuda takes a symmetric buffer")
        for mark in "inout", "optional":
            if getattr(item, mark) and mark not in marks:
                raise ValueError(f"this kind of kernel takes no {mark} operand")
        if (item.inout and item.uniform) or item.symmetric + item.inout + item.optional > 1:
            raise ValueError(f"of the marks on {item.name}, only uniform and optional go together")


def _check(own: Declaration) -> None:
    required = [item for item in own.operands if not item.optional]
    if not required or not (own.results or own.has_symmetric):
        raise ValueError("it needs an operand and a result")
    letters = [item.type for item in required if re.fullmatch("[A-Z]", item.type)]
    for item in own.items:
        check_type(item.type, letters)
        for text in _texts_in([item]):
            if not is_name(text):
                formulas.as_formula(f"a dimension of {item.name}", text, own.integers)
            elif text not in own.integers:
                raise ValueError(f"no operand has the dimension {text}, so it must be a static int")
    check_distinct(own.names)
    check_counts(len(own.items), len(own.dimensions) + len(own.formulas) + len(own.static))


def check_distinct(names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise ValueError(f"the name {name} has two meanings")


def check_counts(buffers: int, values: int) -> None:
    if buffers > (most := _native.constants["most_buffers"]):
        raise ValueError(f"a kernel takes at most {most} arrays")
    if values > (most := _native.constants["most_values"]):
        raise ValueError(f"a kernel takes at most {most} sizes and static parameters")
