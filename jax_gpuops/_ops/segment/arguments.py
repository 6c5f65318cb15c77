"""What the segment ops and `take` make of ids, of complex and bool data, and of `out_sharding`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import COMPLEX_DTYPES, saturated

# The kernels read these as unsigned, so a negative id is beyond every segment.
_ID_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "uint32", "int32")))


def as_ids(ids: jax.Array, where: Any = None) -> jax.Array:
    if where is None and ids.dtype in _ID_DTYPES:
        return ids
    wide = saturated(ids, np.dtype(np.int32))
    return wide if where is None else jnp.where(where, wide, np.int32(-1))


def on_parts(function: Callable[[jax.Array], jax.Array], array: jax.Array) -> jax.Array:
    """Applies a linear function of real numbers."""
    if array.dtype not in COMPLEX_DTYPES:
        return function(array)
    return jax.lax.complex(function(array.real), function(array.imag))


def nan_unless(is_valid: jax.Array, array: jax.Array) -> jax.Array:
    """It makes no NaN that is not in the result, since `debug_nans` would see that."""
    bits = (~is_valid).astype(np.uint32) * np.float32(np.nan).view(np.uint32)
    nans = jax.lax.bitcast_convert_type(bits, np.float32).astype(array.dtype)
    return jnp.where(is_valid, array, nans)


def resharded(result: jax.Array, out_sharding: Any) -> jax.Array:
    if isinstance(out_sharding, jax.P) and not (own := jax.typeof(result).sharding).mesh.empty:
        out_sharding = own.update(spec=out_sharding)
    return result if out_sharding is None else jax.reshard(result, out_sharding)
