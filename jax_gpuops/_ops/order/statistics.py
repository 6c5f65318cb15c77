"""What the quantiles, mad_std and sigma_clip have in common: their data, dtypes and workspace."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand
from jax_gpuops._core.widths import real_dtype

Axis = int | Sequence[int] | None

DATA = Operand("x", "T"), Operand("where", bool, optional=True)

# The workspace holds the candidates of a long slice, and what its CUDA blocks tell each other.
_WORKSPACE_EXTRA_BYTES = 2**18


def as_rows(array: jax.Array, shape: Sequence[int], axes: Sequence[int]) -> jax.Array:
    """Broadcasts to the shape, and makes each slice a row of the last dimension."""
    moved = jnp.moveaxis(jnp.broadcast_to(array, shape), axes, range(-len(axes), 0))
    kept = moved.shape[: moved.ndim - len(axes)]
    return moved.reshape(*kept, math.prod(shape[axis] for axis in axes))


def median_dtype(array: Any) -> np.dtype[Any]:
    """A float's own, except that float8 would be too coarse."""
    is_kept = jnp.issubdtype(array.dtype, jnp.floating) and array.dtype.itemsize > 1
    return np.dtype(array.dtype) if is_kept else real_dtype(array)


def workspace_bytes(call: Call, per_mille: int = 47) -> Any:
    length = call.slice_length
    if isinstance(length, int) and length <= _native.constants["longest_held_slice"]:
        return 1
    return streaming_bytes(math.prod(call.loop) * call["T"].itemsize, per_mille)


def streaming_bytes(data_bytes: Any, per_mille: int = 47) -> Any:
    return data_bytes // 1000 * per_mille + _WORKSPACE_EXTRA_BYTES
