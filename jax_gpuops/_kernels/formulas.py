"""Integer formulas in a shard's sizes, such as "ceil_div(size, 256)".

They are text rather than Python functions, since an exported program must hold them.
"""

import ast
import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax

_OPERATORS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS: dict[str, Callable[[Any, Any], Any]] = {
    "ceil_div": lambda dividend, divisor: (dividend + divisor - 1) // divisor,
    "min": jax.core.min_dim,
    "max": jax.core.max_dim,
}


def as_formula(label: str, value: Any, names: Iterable[str]) -> str:
    """Checks a formula that may use `names`, among which are those like "sizeof(T)"."""
    if isinstance(value, bool) or (not isinstance(value, str) and not hasattr(value, "__index__")):
        raise TypeError(
            f"{label} must be an integer, or a formula such as 'ceil_div(size, 256)', not "
            f"{type(value).__name__}"
        )
    text, known = str(value).strip(), dict.fromkeys(names, 1)
    try:
        _value(ast.parse(text, mode="eval").body, known, lambda function, a, b: 1)
    except (SyntaxError, LookupError):
        usable = [name for name in known if not name.startswith("sizeof(")]
        raise ValueError(
            f"{label} is {text!r}, but may hold only {', '.join(['integers', *usable])}, the "
            "operators + - * // %, ceil_div(a, b), min(a, b) and max(a, b)"
            + ", and sizeof(type)"
            * (len(usable) < len(known))
        ) from None
    return text


def normalized(text: str) -> str:
    """So that two spellings of one formula are one dimension."""
    try:
        return ast.unparse(_parsed(text))
    except SyntaxError:
        return text


def evaluate(text: str, values: Mapping[str, Any]) -> Any:
    try:
        value = _value(_parsed(text), values, lambda function, a, b: function(a, b))
    except ZeroDivisionError:
        raise ValueError(f"the formula {text!r} divides by zero for this shard") from None
    if isinstance(value, int) and not 0 <= value < 2**63:
        raise ValueError(f"the formula {text!r} must give a size, but gives {value}")
    return value


@functools.cache
def _parsed(text: str) -> ast.expr:
    return ast.parse(text, mode="eval").body


def _value(node: ast.expr, values: Mapping[str, Any], apply: Callable[..., Any]) -> Any:
    match node:
        case ast.Constant(int() as number):
            return int(number)
        case ast.BinOp(left, sign, right):
            function = _OPERATORS[type(sign)]
        case ast.Call(ast.Name(name), [left, right], []):
            function = _FUNCTIONS[name]
        case _:
            return values[ast.unparse(node)]
    return apply(function, _value(left, values, apply), _value(right, values, apply))
