"""Fits the arguments of a call to the declared types, changing no value in silence."""

import functools
import math
import numbers
import struct
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jax_gpuops._core import symmetric
from jax_gpuops._core.arguments import Array, as_flag, as_integer, device_dtype
from jax_gpuops._core.inputs import read, unmasked
from jax_gpuops._kernels.declaration import DTYPES, Declaration, Item

_KINDS = bool, int, float, complex
_SUPPORTED = frozenset(DTYPES.values())
_ORDINARY = {
    dtype: (float(jnp.finfo(dtype).tiny), float(jnp.finfo(dtype).max))  # type: ignore[no-untyped-call, unused-ignore]
    for dtype in _SUPPORTED
    if jnp.issubdtype(dtype, jnp.floating)
}

# An operand's Python type, or its dtype and whether that is weak.
Found = type | tuple[np.dtype[Any], bool]


def as_operand(item: Item, value: Any, takes_masks: bool) -> tuple[Any, Found, Any]:
    """Returns a Python scalar or an array, its type, and which of its elements are not masked."""
    if item.symmetric:
        symmetric.number_of(item.name, value)
        return value, (value.dtype, False), None
    if type(value) in _KINDS:
        return value, type(value), None
    if isinstance(value, jax.Ref):
        if value.dtype not in _SUPPORTED:
            raise TypeError(f"{item.name} cannot have dtype {value.dtype}")
        return value, (value.dtype, False), None
    if isinstance(value, jax.Array) and (dtype := value.dtype) in _SUPPORTED:
        return value, (dtype, getattr(value, "weak_type", False)), None
    data = read(item.name, value, _SUPPORTED)
    if data.unit is not None:
        raise TypeError(f"{item.name} has a unit, which would be lost; pass its value")
    array = (
        data.array if takes_masks and not (item.core or item.uniform) else unmasked(item.name, data)
    )
    # NumPy's float64 and complex128 are Python scalars too.
    if isinstance(value, float | complex):
        return array.item(), type(array.item()), None
    return array, (array.dtype, getattr(array, "weak_type", False)), data.where


def resolve_letters(declaration: Declaration, found: Sequence[Found]) -> dict[str, str]:
    """Arrays fix a letter. Without one, scalars take JAX's default dtype for the widest kind.

    With x64 off, host data of 64 bits goes with an array of 32, and else keeps its own dtype.
    """
    types = {}
    for letter in declaration.letters:
        pairs = zip(declaration.operands, found, strict=True)
        own = {item.name: each for item, each in pairs if item.type == letter}
        fixed = {name: a[0] for name, a in own.items() if isinstance(a, tuple) and not a[1]}
        if len(set(map(jax.dtypes.canonicalize_dtype, fixed.values()))) > 1:
            listed = " and ".join(f"{name} is {dtype}" for name, dtype in fixed.items())
            raise TypeError(f"the operands of type {letter} must have one dtype, but {listed}")
        widest = max(_kind(a[0]) if isinstance(a, tuple) else _KINDS.index(a) for a in own.values())
        default = jax.dtypes.canonicalize_dtype(_KINDS[widest])
        types[letter] = min(fixed.values(), key=lambda a: a.itemsize, default=default).name
    return types


def stored_dtype(item: Item, found: Found) -> str:
    """The dtype in which an operand reaches the op, which then converts it to the declared one."""
    wanted = DTYPES[item.type]
    own, is_weak = found if isinstance(found, tuple) else (wanted, False)
    if item.symmetric and own != wanted:
        raise TypeError(f"{item.name} must be a symmetric buffer of {wanted}, not of {own}")
    if item.inout and not is_weak and wanted not in (own, jax.dtypes.canonicalize_dtype(own)):
        raise TypeError(f"{item.name} is inout, so it must have dtype {wanted}, not {own}")
    if item.inout and _kind(own) <= _kind(wanted):
        return item.type
    for dtype in own, jax.dtypes.canonicalize_dtype(own):
        if _widens(dtype, wanted) or (is_weak and _kind(dtype) <= _kind(wanted)):
            return str(dtype.name)
    raise TypeError(
        f"{item.name} must have dtype {wanted}, or one that it holds exactly, not {own}"
    )


def as_stored(item: Item, stored: str, value: Any) -> Array:
    if type(value) in _KINDS:
        return scalar_of(item.name, value, DTYPES[item.type])
    if value.dtype == DTYPES[stored]:
        return value  # type: ignore[no-any-return]
    if isinstance(value, jax.Ref):
        raise TypeError(f"{item.name} must be a Ref of {stored}, not of {value.dtype}")
    narrowed = value.astype(device_dtype(item.name, value))
    return narrowed.astype(stored) if item.inout else narrowed  # type: ignore[no-any-return]


def scalar_of(name: str, value: Any, dtype: np.dtype[Any]) -> NDArray[Any]:
    """A float dtype may round it, but not to infinity."""
    # Most calls need no more than this, and an eager one would feel the rest.
    smallest, largest = _ORDINARY.get(dtype, (1, 0))
    if type(value) in (int, float) and (smallest <= abs(value) <= largest or value == 0):
        return np.array(float(value), dtype)
    kind = _kind(dtype)
    if isinstance(value, complex) and kind < _KINDS.index(complex):
        raise TypeError(f"{name} must be real, since its type is {dtype}, but is {value}")
    try:
        with np.errstate(all="ignore"):
            converted = np.asarray(value if kind != _KINDS.index(float) else float(value), dtype)
        number = converted.item()
        if number == value or (
            kind > _KINDS.index(int) and _is_finite(number) == _is_finite(value)
        ):
            return converted
    except (OverflowError, ValueError):
        pass
    raise ValueError(f"{name} is {value}, which its type {dtype} cannot hold")


def static_bits(name: str, kind: str, value: Any) -> int:
    """A static parameter as the int64 that a kernel gets. A float's bits tell apart its zeros."""
    if kind == "bool":
        return int(as_flag(name, value))
    if kind == "int":
        return int(scalar_of(name, as_integer(name, value), np.dtype(np.int64)))
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        found = "a traced value" if isinstance(value, jax.core.Tracer) else type(value).__name__
        raise TypeError(f"{name} must be a float, known while tracing, not {found}")
    return int(scalar_of(name, value, np.dtype(np.float64)).view(np.int64))


def static_values(own: Declaration, static: Sequence[int]) -> dict[str, bool | int | float]:
    """The inverse of `static_bits`."""

    def value(kind: str, bits: int) -> bool | int | float:
        if kind == "float":
            return float(struct.unpack("=d", struct.pack("=q", bits))[0])
        return bool(bits) if kind == "bool" else bits

    return {name: value(kind, bits) for (name, kind), bits in zip(own.static, static, strict=True)}


@functools.cache
def _kind(dtype: np.dtype[Any]) -> int:
    classes: tuple[Any, ...] = jnp.bool_, jnp.integer, jnp.floating, jnp.complexfloating
    return next(i for i, own in enumerate(classes) if jnp.issubdtype(dtype, own))


def _widens(own: np.dtype[Any], wanted: np.dtype[Any]) -> bool:
    # NumPy calls int64 to float64 safe.
    return own == wanted or (
        np.can_cast(own, wanted) and not (own.kind in "iu" and own.itemsize == 8)
    )


def _is_finite(value: Any) -> bool:
    return math.isfinite(value.real) and math.isfinite(value.imag)
