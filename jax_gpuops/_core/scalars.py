"""Carries host scalars to a kernel with all 64 bits, whether or not x64 is on."""

import struct
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import Array, as_array, check_dtype, native_dtype

# The values of Kind in ffi/common/dtype.h.
_UNSIGNED, _SIGNED, _FLOAT = range(3)


class HostScalar(NamedTuple):
    """A number and its kind as three uint32. Both are data, so a new one compiles nothing."""

    words: Array


Bound = HostScalar | Array


def scalar_words(name: str, value: int | float) -> Array:
    if isinstance(value, float):
        packed = struct.pack("=dI", value, _FLOAT)
    elif -(2**63) <= value < 0:
        packed = struct.pack("=qI", value, _SIGNED)
    elif 0 <= value < 2**64:
        packed = struct.pack("=QI", value, _UNSIGNED)
    else:
        raise ValueError(f"{name} must fit in 64 bits if it is an integer; pass float({name})")
    return np.frombuffer(packed, np.uint32)


def as_bound(name: str, value: Any, shape: tuple[int, ...]) -> Bound:
    """Checks a center or a radius for an `x` of the given shape."""
    if isinstance(value, int | float) and not isinstance(value, bool):
        return HostScalar(scalar_words(name, value))
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0 and not np.ma.isMA(value):
        check_dtype(name, native_dtype(value))
        return as_bound(name, value.item(), shape)
    array = as_array(name, value)
    trailing = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(own not in (1, extent) for own, extent in trailing):
        raise ValueError(f"{name} must broadcast to x's shape {shape}, but has shape {array.shape}")
    return array


def as_predicate(x: Any, center: Any, radius: Any) -> tuple[Array, Bound, Bound]:
    x = as_array("x", x)
    return x, as_bound("center", center, x.shape), as_bound("radius", radius, x.shape)


def as_floats(name: str, value: Any) -> Array:
    """Returns float64 on the host for known numbers, and float32 or float64 for traced ones."""
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(value)):
        traced = as_array(name, jnp.asarray(value))
        return traced.astype(jnp.promote_types(traced.dtype, np.float32))
    array = np.asarray(value)
    check_dtype(name, native_dtype(array))
    return array.astype(np.float64)


def packed_floats(floats: Array) -> Array:
    """Flattens what `as_floats` gave. Host values travel as the halves of their float64s."""
    flat = floats.reshape(-1)
    return flat.view(np.uint32).reshape(-1, 2) if isinstance(flat, np.ndarray) else flat


def aligned(bound: Bound, rank: int) -> jax.Array:
    """Gives a bound one leading dimension for each of x's, as `Op` expects."""
    if isinstance(bound, HostScalar):
        return jax.lax.expand_dims(bound.words, range(rank))
    return jax.lax.expand_dims(bound, range(rank - bound.ndim))
