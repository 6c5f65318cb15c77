"""Carries host scalars to a kernel with all 64 bits, whether or not x64 is on."""

import functools
import struct
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import Array, check_broadcasts, limits, unsigned
from jax_gpuops._core.inputs import as_array
from jax_gpuops._core.isolation import are_known
from jax_gpuops._core.signature import Operand
from jax_gpuops._core.widths import settled


class HostWords(NamedTuple):
    """Host numbers as uint32 words. They are data, so new ones compile nothing."""

    words: Array


Bound = HostWords | Array
Floats = HostWords | jax.Array


@functools.cache
def type_word(dtype: Any) -> int:
    """The bytes of a DType (ffi/numeric/dtype.h)."""
    kind, mantissa_bits = _native.unsigned_kind, 0
    if jnp.issubdtype(dtype, jnp.floating):
        kind, mantissa_bits = _native.float_kind, limits(dtype).nmant
    elif jnp.issubdtype(dtype, jnp.signedinteger):
        kind = _native.signed_kind
    return int(kind | np.dtype(dtype).itemsize << 8 | mantissa_bits << 16)


# An eager call would feel the packing. The two zeros may stand for each other in a bound.
@functools.lru_cache(typed=True)
def scalar_words(name: str, value: int | float) -> Array:
    """The number's two halves, and its dtype."""
    if isinstance(value, float):
        packed = struct.pack("=dI", value, type_word(np.float64))
    elif -(2**63) <= value < 0:
        packed = struct.pack("=qI", value, type_word(np.int64))
    elif 0 <= value < 2**64:
        packed = struct.pack("=QI", value, type_word(np.uint64))
    else:
        raise ValueError(f"{name} must fit in 64 bits if it is an integer; pass float({name})")
    return np.frombuffer(packed, np.uint32)


def traced_words(scalar: jax.Array) -> jax.Array:
    """The same for a scalar that is not on the host."""
    bits = jax.lax.bitcast_convert_type(scalar, unsigned(scalar.dtype))
    high = bits >> 32 if bits.dtype.itemsize == 8 else jnp.zeros_like(bits)
    tag = jnp.full_like(bits, type_word(scalar.dtype), np.uint32)
    return jnp.stack([bits.astype(np.uint32), high.astype(np.uint32), tag])


def as_bound(name: str, value: Any, shape: tuple[int, ...], unit: Any = None) -> Bound:
    """Checks a center or a radius for an `x` of the given shape and unit."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return HostWords(scalar_words(name, value))
    array = as_array(name, value, units=[unit])
    if isinstance(array, np.ndarray) and array.ndim == 0:
        return as_bound(name, array.item(), shape)
    check_broadcasts(name, array, "x", shape)
    return array


def as_known_float(name: str, value: Any, unit: Any = None) -> float:
    known = as_floats(name, value, unit)
    if isinstance(known, jax.Array) or known.shape:
        raise TypeError(f"{name} must be a scalar that is known while tracing")
    return float(known)


def as_floats(name: str, value: Any, unit: Any = None) -> Array:
    """Returns float64 on the host for known numbers, and float32 or float64 for traced ones."""
    if type(value) is float:
        return np.asarray(value)
    if isinstance(value, list | tuple) and are_known(*jax.tree.leaves(value)):
        # Each item's own dtype says how to read it.
        return as_array(
            name, [each if type(each) is float else as_floats(name, each, unit) for each in value]
        )
    array = as_array(name, value, units=[unit])
    is_integer = array.dtype.kind in "iu"
    if isinstance(array, jax.core.Tracer):
        is_long = array.dtype.itemsize >= (4 if is_integer else 8)
        if not is_long:
            return array.astype(np.float32)
        ready: jax.Array = settled(array)
        with jax.enable_x64(True):
            return ready.astype(np.float64)
    floats = np.asarray(jax.device_get(array), np.float64)
    if is_integer or array.dtype.itemsize == 8:
        return floats
    # A kernel reads a traced float32 in this way, and `jit` must change nothing.
    return np.reshape([*map(_native.as_decimal, floats.flat)], floats.shape)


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
