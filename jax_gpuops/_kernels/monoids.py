"""How a reduction combines each of its results."""

import struct
from typing import Any, NamedTuple

import numpy as np

from jax_gpuops._kernels import cpp, values
from jax_gpuops._kernels.declaration import DTYPES, Item, is_name

# For each name, the expression and the kinds of dtype that it suits.
_NAMED = {
    "sum": ("a + b", "iufc"),
    "min": ("gpuops::user::minimum(a, b)", "biuf"),
    "max": ("gpuops::user::maximum(a, b)", "biuf"),
    "any": ("a | b", "b"),
    "all": ("a & b", "b"),
}


class Monoid(NamedTuple):
    # A name such as "sum", or a C++ expression in a and b.
    combine: str
    # A number or a C++ expression, or None beside a name.
    identity: Any

    @property
    def expression(self) -> str:
        return _NAMED[self.combine][0] if self.combine in _NAMED else self.combine

    def identity_for(self, item: Item) -> str:
        """A C++ expression. It raises unless the monoid suits the result's dtype."""
        if isinstance(self.identity, str):
            return self.identity
        dtype, own = DTYPES[item.type], cpp.value_type(item.type)
        identity = self._named_identity(item) if self.identity is None else self.identity
        number = values.scalar_of(f"the identity of {item.name}", identity, dtype).item()
        if isinstance(number, int):
            return f"static_cast<{own}>({number % 2**64}ull)"
        parts = (number.real, number.imag) if dtype.kind == "c" else (number,)
        bits = (f"{struct.unpack('=Q', struct.pack('=d', part))[0]}ull" for part in parts)
        return f"{own}({', '.join(cpp.from_bits('float', each) for each in bits)})"

    def _named_identity(self, item: Item) -> Any:
        dtype = DTYPES[item.type]
        if dtype.kind not in _NAMED[self.combine][1]:
            raise TypeError(f"{item.name} has dtype {dtype}, which {self.combine!r} cannot combine")
        if self.combine not in ("min", "max") or dtype.kind == "b":
            return self.combine in ("min", "all")
        if dtype.kind == "f":
            return np.inf if self.combine == "min" else -np.inf
        limits = np.iinfo(item.type)
        return limits.max if self.combine == "min" else limits.min


def as_monoids(count: int, combine: Any, identity: Any) -> list[Monoid]:
    """Checks the arguments of a reduction with `count` results."""
    lists = [own if isinstance(own, list | tuple) else [own] * count for own in (combine, identity)]
    if any(len(own) != count for own in lists):
        raise ValueError(f"combine and identity need one entry for each of the {count} results")
    return list(map(_as_monoid, *lists))


def _as_monoid(combine: Any, identity: Any) -> Monoid:
    if not isinstance(combine, str) or (is_name(combine) and combine not in _NAMED):
        raise ValueError(
            f"combine must be one of {', '.join(map(repr, _NAMED))}, or a C++ expression in a and "
            f"b, not {combine!r}"
        )
    if combine in _NAMED and identity is not None:
        raise ValueError(f"{combine!r} has an identity of its own, so identity must be None")
    if combine not in _NAMED and identity is None:
        raise ValueError(f"combine={combine!r} needs an identity: the value that changes nothing")
    identity = identity.item() if isinstance(identity, np.generic) else identity
    if not isinstance(identity, None | str | int | float | complex):
        raise TypeError(f"identity must be a number or a C++ expression, not {identity!r}")
    return Monoid(combine, identity)
