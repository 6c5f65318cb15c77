"""What the quantiles, mad_std and sigma_clip have in common: their data, dtypes and workspace."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import WITH_BOOL, Array, as_array, check_broadcasts, wide_float
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand

Axis = int | Sequence[int] | None

DATA = Operand("x", "T"), Operand("where", bool, optional=True)

# The workspace holds the candidates of a long slice, and what its CUDA blocks tell each other.
_WORKSPACE_EXTRA_BYTES = 2**18


def as_data(name: str, value: Any, where: Any) -> tuple[Array, Array | None]:
    """The array, and which of its elements count: those that `where` has, and no mask hides."""
    hidden = np.ma.nomask
    if isinstance(value, np.ma.MaskedArray):
        value, hidden = np.asarray(value), np.ma.getmask(value)
    elif isinstance(value, np.ndarray) and hasattr(value, "unmasked"):
        value, hidden = value.unmasked, value.mask  # type: ignore[attr-defined, unused-ignore]
    array = as_array(name, value)
    if where is not None:
        where = as_mask("where", where, name, array)
    return array, where if hidden is np.ma.nomask else both(where, np.asarray(~hidden))


def as_mask(name: str, value: Any, owner: str, array: Array) -> Array:
    mask = as_array(name, value, WITH_BOOL)
    if mask.dtype != bool:
        raise TypeError(f"{name} must have dtype bool, not {mask.dtype}")
    check_broadcasts(name, mask, owner, array.shape)
    return mask


def both(first: Any, second: Any) -> Any:
    """Of two masks, of which the first may be None."""
    if first is None:
        return second
    rank = max(first.ndim, second.ndim)
    return with_rank(first, rank) & with_rank(second, rank)


def with_rank(array: Any, rank: int) -> Any:
    return None if array is None else array.reshape((1,) * (rank - array.ndim) + array.shape)


def as_rows(array: jax.Array, shape: Sequence[int], axes: Sequence[int]) -> jax.Array:
    """Broadcasts to the shape, and makes each slice a row of the last dimension."""
    moved = jnp.moveaxis(jnp.broadcast_to(array, shape), axes, range(-len(axes), 0))
    kept = moved.shape[: moved.ndim - len(axes)]
    return moved.reshape(*kept, math.prod(shape[axis] for axis in axes))


def inexact(dtype: Any) -> np.dtype[Any]:
    """The dtype of a median: that of `jnp.median`, except that float8 would be too coarse."""
    is_kept = jnp.issubdtype(dtype, jnp.floating) and dtype.itemsize > 1
    return np.dtype(dtype) if is_kept else wide_float(dtype)


def wide(call: Call) -> np.dtype[Any]:
    return wide_float(call["T"])


def workspace_bytes(call: Call, per_mille: int = 47) -> Any:
    length = call.slice_length
    if isinstance(length, int) and length <= _native.constants["longest_staged_slice"]:
        return 1
    return streaming_bytes(math.prod(call.loop) * call["T"].itemsize, per_mille)


def streaming_bytes(data_bytes: Any, per_mille: int = 47) -> Any:
    return data_bytes // 1000 * per_mille + _WORKSPACE_EXTRA_BYTES
