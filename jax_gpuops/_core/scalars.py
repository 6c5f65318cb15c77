"""Carries host scalars to a kernel with all 64 bits, whether or not x64 is on."""

import functools
import struct
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    Array,
    as_array,
    check_broadcasts,
    check_dtype,
    check_unmasked,
    limits,
    native_dtype,
    unsigned,
    wide_float,
)
from jax_gpuops._core.signature import Operand
from jax_gpuops._core.units import in_unit, unit_of


class HostWords(NamedTuple):
    """Host numbers as uint32 words. They are data, so new ones compile nothing."""

    words: Array


Bound = HostWords | Array
Floats = HostWords | jax.Array


@functools.cache
def _type_word(dtype: Any) -> int:
    """The bytes of a DType (ffi/numeric/dtype.h)."""
    kind, mantissa_bits = _native.unsigned_kind, 0
    if jnp.issubdtype(dtype, jnp.floating):
        kind, mantissa_bits = _native.float_kind, limits(dtype).nmant
    elif jnp.issubdtype(dtype, jnp.signedinteger):
        kind = _native.signed_kind
    return int(kind | np.dtype(dtype).itemsize << 8 | mantissa_bits << 16)


def scalar_words(name: str, value: int | float) -> Array:
    """The number's two halves, and its dtype."""
    if isinstance(value, float):
        packed = struct.pack("=dI", value, _type_word(np.float64))
    elif -(2**63) <= value < 0:
        packed = struct.pack("=qI", value, _type_word(np.int64))
    elif 0 <= value < 2**64:
        packed = struct.pack("=QI", value, _type_word(np.uint64))
    else:
        raise ValueError(f"{name} must fit in 64 bits if it is an integer; pass float({name})")
    return np.frombuffer(packed, np.uint32)


def traced_words(scalar: jax.Array) -> jax.Array:
    """The same for a scalar that is not on the host."""
    bits = jax.lax.bitcast_convert_type(scalar, unsigned(scalar.dtype))
    high = bits >> 32 if bits.dtype.itemsize == 8 else jnp.zeros_like(bits)
    tag = jnp.full_like(bits, _type_word(scalar.dtype), np.uint32)
    return jnp.stack([bits.astype(np.uint32), high.astype(np.uint32), tag])


def as_bound(name: str, value: Any, shape: tuple[int, ...], unit: Any = None) -> Bound:
    """Checks a center or a radius for an `x` of the given shape and unit."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return HostWords(scalar_words(name, value))
    value = in_unit(name, value, unit)
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        check_unmasked(name, value)
        check_dtype(name, native_dtype(value))
        return as_bound(name, np.asarray(value).item(), shape)
    array = as_array(name, value)
    check_broadcasts(name, array, "x", shape)
    return array


def as_predicate(x: Any, center: Any, radius: Any) -> tuple[Array, Bound, Bound]:
    x, unit = as_array("x", x), unit_of(x)
    return x, as_bound("center", center, x.shape, unit), as_bound("radius", radius, x.shape, unit)


def as_floats(name: str, value: Any, unit: Any = None) -> Array:
    """Returns float64 on the host for known numbers, and float32 or float64 for traced ones."""
    value = _plain(name, value, unit)
    if traced := [leaf for leaf in jax.tree.leaves(value) if isinstance(leaf, jax.core.Tracer)]:
        return jnp.asarray(value, wide_float(*(leaf.dtype for leaf in traced)))
    return np.asarray(value, np.float64)


def _plain(name: str, value: Any, unit: Any) -> Any:
    if isinstance(value, float):
        return value
    if isinstance(value, list | tuple):
        return [_plain(name, each, unit) for each in value]
    if isinstance(value, jax.core.Tracer):
        return as_array(name, value)
    check_unmasked(name, value)
    value = in_unit(name, value, unit)
    array = np.asarray(jax.device_get(value) if isinstance(value, jax.Array) else value)
    check_dtype(name, native_dtype(array))
    if array.dtype.itemsize < 8:
        # A kernel reads a traced float32 in this way, and `jit` must change nothing.
        return np.reshape([*map(_native.as_decimal, array.astype(float).flat)], array.shape)
    return array


def packed_floats(floats: Array) -> Floats:
    """Gives each of `as_floats`' numbers a row. A host value's has the halves of its float64."""
    if isinstance(floats, np.ndarray):
        return HostWords(floats.reshape(-1).view(np.uint32).reshape(-1, 2))
    return floats.reshape(-1, 1)


def bound_operands(name: str) -> tuple[Operand, Operand]:
    """Declares a bound, which a call gives either as an array or as a host scalar's words."""
    return Operand(name, optional=True), Operand(f"{name}_words", np.uint32, (3,), optional=True)


def bound_argument(name: str, bound: Bound, rank: int) -> dict[str, jax.Array]:
    """Names a bound for a call with `rank` loop dimensions."""
    if isinstance(bound, HostWords):
        return {f"{name}_words": jax.lax.expand_dims(bound.words, range(rank))}
    return {name: jax.lax.expand_dims(bound, range(rank - bound.ndim))}


def floats_operand(floats: Floats, rank: int) -> jax.Array:
    """Puts the rows of `packed_floats` behind `rank` loop dimensions."""
    return jax.lax.expand_dims(
        floats.words if isinstance(floats, HostWords) else floats, range(rank)
    )
