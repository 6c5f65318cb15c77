"""What the segment ops and `take` make of ids, of complex and bool data, and of `out_sharding`."""

from collections.abc import Callable, Container
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import (
    COMPLEX_DTYPES,
    WHOLE_DTYPES,
    Array,
    as_integer,
    broadcasts,
    check_known,
    saturated,
)
from jax_gpuops._core.inputs import both, read
from jax_gpuops._core.isolation import evaluate_now
from jax_gpuops._ops.segment.ops import MOST_SEGMENTS

# The kernels read these as unsigned, so a negative id is beyond every segment.
_ID_DTYPES = frozenset(map(np.dtype, ("uint8", "uint16", "uint32", "int32")))


def _greatest(ids: Any) -> Any:
    return ids.max()


def _as_count(value: Any, ids: Array, where: Any) -> Any:
    if jax.export.is_symbolic_dim(value):
        return value
    if value is None:
        check_known("num_segments", ids)
        counted = ids if where is None else ids[where]
        value = max(int(evaluate_now(_greatest, counted)) + 1, 0) if counted.size else 0
    if not 0 <= (count := as_integer("num_segments", value)) <= MOST_SEGMENTS:
        raise ValueError(f"num_segments must be from 0 to {MOST_SEGMENTS}, but is {count}")
    return count


def read_segments(
    data: Any, segment_ids: Any, num_segments: Any, where: Any, dtypes: Container[Any]
) -> tuple[Array, Array, Any, Any, Any]:
    """The data, the ids, which ids count, which elements count, and the number of segments."""
    data, elements, _ = read("data", data, dtypes)
    ids, rows, _ = read("segment_ids", segment_ids, WHOLE_DTYPES)
    if data.shape[: ids.ndim] != ids.shape:
        raise ValueError(
            f"data's shape must start with that of segment_ids, {ids.shape}, but is {data.shape}"
        )
    count = _as_count(num_segments, ids, rows)
    if where is not None:
        flags, known, _ = read("where", where, WHOLE_DTYPES)
        flags = both(known, flags.astype(bool))
        if not broadcasts(flags.shape, (ids if flags.ndim <= ids.ndim else data).shape):
            raise ValueError(
                f"where must broadcast to the shape of segment_ids, {ids.shape}, or with more "
                f"dimensions to data's, {data.shape}, but has shape {flags.shape}"
            )
        if flags.ndim <= ids.ndim:
            rows = both(rows, flags)
        else:
            elements = both(elements, flags)
    return data, ids, rows, elements, count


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
