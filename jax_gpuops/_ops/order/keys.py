"""KeyCodec's keys, in JAX. XLA's own comparisons may flush subnormals."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import limits, unsigned


def last_key(dtype: Any) -> Any:
    return unsigned(dtype).type(np.iinfo(unsigned(dtype)).max)


def element_dtype(dtype: Any, absolute: bool) -> np.dtype[Any]:
    return unsigned(dtype) if absolute and jnp.issubdtype(dtype, jnp.integer) else np.dtype(dtype)


def largest_number(dtype: Any) -> Any:
    """Of a float dtype, which need not have an infinity."""
    infinity = np.array(np.inf).astype(dtype)
    return infinity if np.isinf(infinity) else np.array(limits(dtype).max, dtype)


def worst_bits(dtype: Any, largest: bool, absolute: bool) -> Any:
    """Those of an element that top-k chooses last."""
    if absolute and largest:
        worst: Any = 0
    elif jnp.issubdtype(dtype, jnp.floating):
        worst = -float(largest_number(dtype)) if largest else np.nan
    else:
        ends = limits(dtype)
        worst = ends.min if largest or (absolute and ends.min) else ends.max
    return np.array(worst, dtype).view(unsigned(dtype))


def filled(array: jax.Array, is_kept: Any, fill: Any) -> jax.Array:
    """`jnp.where` on the bits. `fill` has the array's width."""
    bits = unsigned(array.dtype)
    return jnp.where(is_kept, array.view(bits), fill.view(bits)).view(array.dtype)


def to_keys(x: jax.Array, absolute: bool) -> jax.Array:
    bits, last = x.view(unsigned(x.dtype)), last_key(x.dtype)
    low_bits = last >> 1
    if jnp.issubdtype(x.dtype, jnp.floating):
        keys = jnp.where((bits > low_bits) & (not absolute), ~bits, bits | ~low_bits)
        return jnp.where(bits & low_bits > largest_number(x.dtype).view(bits.dtype), last, keys)
    if jnp.issubdtype(x.dtype, jnp.unsignedinteger):
        return bits
    return jnp.minimum(bits, -bits) if absolute else bits ^ ~low_bits


def sort_keys(x: jax.Array, descending: bool = False, absolute: bool = False) -> jax.Array:
    """Those of the two zeros are equal."""
    keys, minus_zero = to_keys(x, absolute), last_key(x.dtype) >> 1
    if jnp.issubdtype(x.dtype, jnp.floating):
        keys = jnp.where(keys == minus_zero, ~minus_zero, keys)
    return ~keys if descending else keys


def is_nan(x: jax.Array) -> jax.Array:
    is_float = jnp.issubdtype(x.dtype, jnp.floating)
    return to_keys(x, True) == last_key(x.dtype) if is_float else jnp.zeros_like(x, bool)


def is_nonzero(x: jax.Array) -> jax.Array:
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return x.astype(bool)
    magnitudes: jax.Array = x.view(unsigned(x.dtype)) & (last_key(x.dtype) >> 1)
    return magnitudes.astype(bool)


def bits_of_keys(keys: jax.Array, dtype: Any) -> jax.Array:
    top_bit = ~(last_key(dtype) >> 1)
    if jnp.issubdtype(dtype, jnp.floating):
        return jnp.where(keys < top_bit, ~keys, keys ^ top_bit)
    return keys ^ top_bit if jnp.issubdtype(dtype, jnp.signedinteger) else keys
