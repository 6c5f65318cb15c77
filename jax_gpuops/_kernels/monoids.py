"""How a reduction combines its results, and the C++ for it (ffi/ops/user/headers/totals.h)."""

import struct
from collections.abc import Mapping, Sequence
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
    # For each result: a name such as "sum", a C++ expression in a and b, or None beside `merge`.
    combine: tuple[str | None, ...]
    # For each result: a number or a C++ expression, or None beside a name.
    identity: tuple[Any, ...]
    # Statements that fold all results of b into a.
    merge: str = ""

    def identities(self, results: Sequence[Item]) -> list[str]:
        """C++ expressions. It raises unless the monoid suits the results' dtypes."""
        return list(map(_identity, results, self.combine, self.identity))

    def as_cpp(self, results: Sequence[Item], extents: Mapping[str, int]) -> str:
        """`extents` has those of the results."""
        members, fills, merges = [], [], []
        for item, combine, identity in zip(
            results, self.combine, self.identities(results), strict=True
        ):
            own, name = cpp.value_type(item.type), item.name
            bounds = "".join(f"[{max(size, 1)}]" for size in item.shape(extents))
            members.append(f"{own} {name}{bounds};")
            fills.append(
                f'gpuops::user::fill<{own}>(a.{name}, (\n#line 1 "identity"\n{identity}\n));'
            )
            if combine:
                expression = _NAMED[combine][0] if combine in _NAMED else combine
                merges.append(
                    f"gpuops::user::fold(a.{name}, b.{name}, []({own} a, {own} b) -> {own} {{ "
                    f'return (\n#line 1 "combine"\n{expression}\n); }});'
                )
        named = {size for item in results for size in item.core if is_name(size)} - {"a", "b"}
        sizes = (f"static constexpr int64_t {n} = {extents[str(n)]};" for n in sorted(named))
        return f"""struct GpuopsState {{ {" ".join(members)} }};
struct GpuopsMonoid {{
  {" ".join(sizes)}
  using GpuopsTotal = GpuopsState;
  GPUOPS_KERNEL static void gpuops_reset(GpuopsState& a) {{ {" ".join(fills)} }}
  GPUOPS_KERNEL static void gpuops_merge(GpuopsState& a, const GpuopsState& b) {{
    {" ".join(merges)}
#line 1 "merge"
{self.merge}
  }}
}};"""


def sums(count: int) -> Monoid:
    return Monoid(("sum",) * count, (None,) * count)


def as_monoid(count: int, combine: Any, merge: Any, identity: Any) -> Monoid:
    """Checks the arguments of a reduction with `count` results."""
    if (combine is None) == (merge is None):
        raise TypeError("a reduction needs either combine or merge")
    if merge is not None and not (isinstance(merge, str) and merge.strip()):
        raise TypeError(f"merge must be C++ statements that fold b into a, not {merge!r}")
    lists = [own if isinstance(own, list | tuple) else [own] * count for own in (combine, identity)]
    if any(len(own) != count for own in lists):
        raise ValueError(f"combine and identity need one entry for each of the {count} results")
    for own in lists[0] if merge is None else ():
        if not isinstance(own, str) or (is_name(own) and own not in _NAMED):
            raise ValueError(
                f"combine must be one of {', '.join(map(repr, _NAMED))}, or a C++ expression in a "
                f"and b, not {own!r}"
            )
    return Monoid(tuple(lists[0]), tuple(map(_as_identity, *lists)), merge or "")


def _as_identity(combine: str | None, identity: Any) -> Any:
    if combine in _NAMED and identity is not None:
        raise ValueError(f"{combine!r} has an identity of its own, so identity must be None")
    if combine not in _NAMED and identity is None:
        label = f"combine={combine!r}" if combine else "merge"
        raise ValueError(f"{label} needs an identity: the value that changes nothing")
    identity = identity.item() if isinstance(identity, np.generic) else identity
    if not isinstance(identity, None | str | int | float | complex):
        raise TypeError(f"identity must be a number or a C++ expression, not {identity!r}")
    return identity


def _identity(item: Item, combine: str | None, identity: Any) -> str:
    if isinstance(identity, str):
        return identity
    dtype, own = DTYPES[item.type], cpp.value_type(item.type)
    identity = _named_identity(item, str(combine)) if identity is None else identity
    number = values.scalar_of(f"the identity of {item.name}", identity, dtype).item()
    if isinstance(number, int):
        return f"static_cast<{own}>({number % 2**64}ull)"
    parts = (number.real, number.imag) if dtype.kind == "c" else (number,)
    bits = (f"{struct.unpack('=Q', struct.pack('=d', part))[0]}ull" for part in parts)
    return f"{own}({', '.join(cpp.from_bits('float', each) for each in bits)})"


def _named_identity(item: Item, combine: str) -> Any:
    dtype = DTYPES[item.type]
    if dtype.kind not in _NAMED[combine][1]:
        raise TypeError(f"{item.name} has dtype {dtype}, which {combine!r} cannot combine")
    if combine not in ("min", "max") or dtype.kind == "b":
        return combine in ("min", "all")
    if dtype.kind == "f":
        return np.inf if combine == "min" else -np.inf
    limits = np.iinfo(item.type)
    return limits.max if combine == "min" else limits.min
