"""Sums, means and extremes of the rows that share an id."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_gpuops._core.arguments import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    WHOLE_DTYPES,
    WITH_BOOL,
    Array,
    as_choice,
    as_flag,
    as_integer,
    check_dtype,
    limits,
    saturated,
)
from jax_gpuops._core.inputs import with_rank
from jax_gpuops._core.widths import real_dtype
from jax_gpuops._ops.segment import ops
from jax_gpuops._ops.segment.arguments import as_ids, nan_unless, on_parts, read_segments, resharded
from jax_gpuops._primitives import dispatch

# A cell of a sum holds so many digits.
MOST_ROWS = 2**32 - 1
_MODES = "drop", "fill", "promise_in_bounds", "clip"


def by_segment(
    reduction: str,
    data: jax.Array,
    ids: jax.Array,
    count: Any,
    dtype: np.dtype[Any],
    rows: Any = None,
    elements: Any = None,
) -> jax.Array:
    """`rows` has a flag for each id that counts, and `elements` one for each such element."""
    if isinstance(ids.size, int) and ids.size > MOST_ROWS:
        raise ValueError(f"there must be at most {MOST_ROWS} ids, but there are {ids.size}")
    rank = data.ndim + 1
    spread = functools.partial(jax.lax.expand_dims, dimensions=[0, *range(1 + ids.ndim, rank)])
    arrays = {"ids": spread(as_ids(ids, with_rank(rows, ids.ndim)))}
    arrays["segments"] = ops.numbers(count, 0, arrays["ids"])
    axes = tuple(range(1 - rank, 1 - rank + ids.ndim))
    parameters = {"axes": axes, "segment_axis": -rank, "segment_count": count}
    elements = with_rank(elements, rank)
    if reduction == "mean":
        flags = np.ones((1,) * rank, bool) if elements is None else elements
        counts = ops.count(flags, arrays, **parameters)
        arrays["counts"] = jnp.maximum(counts, np.uint32(1))

    def reduce(part: jax.Array) -> Any:
        is_bool, kind = part.dtype == bool, reduction.replace("mean", "sum")
        if elements is not None:
            part = jnp.where(elements, part, _identity(kind, part.dtype))
        wanted = np.finfo(dtype).dtype if dtype in COMPLEX_DTYPES else dtype
        result = ops.reduce(
            data=part.astype(np.uint8) if is_bool else part,
            reduction=kind,
            dtype=np.dtype(np.uint8) if wanted == np.bool_ else wanted,
            **arrays,
            **parameters,
        )["result"].astype(wanted)
        return nan_unless(counts > 0, result) if "counts" in arrays else result

    return on_parts(reduce, jax.lax.expand_dims(_converted(data, dtype), [0])).squeeze(axes)


def _identity(reduction: str, dtype: np.dtype[Any]) -> Any:
    if reduction == "sum" or dtype == np.bool_:
        return dtype.type(reduction == "min")
    end = limits(dtype).max if reduction == "min" else limits(dtype).min
    beyond = end if dtype in WHOLE_DTYPES else dtype.type(float(end) * np.inf)
    return dtype.type(end if np.isnan(beyond) else beyond)


def _converted(data: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """The kernels add integers, and floats as accurately as their own dtype asks."""
    if dtype in WHOLE_DTYPES:
        return data
    is_double = dtype in (np.float64, np.complex128)
    if dtype in COMPLEX_DTYPES:
        return data.astype(np.complex128 if is_double or data.dtype == np.complex128 else dtype)
    if is_double or data.dtype in WHOLE_DTYPES:
        return data.astype(np.float64 if is_double else np.float32)
    return data


@dispatch.jit(4, 5, 6, 7, 8)
def _reduced(
    data: jax.Array,
    ids: jax.Array,
    rows: Any,
    elements: Any,
    reduction: str,
    count: Any,
    dtype: np.dtype[Any],
    clips: bool,
    out_sharding: tuple[Any],
) -> jax.Array:
    if clips:
        ids = jnp.clip(saturated(ids, np.dtype(np.int32)), 0, jnp.asarray(count - 1, np.int32))
    return resharded(by_segment(reduction, data, ids, count, dtype, rows, elements), *out_sharding)


def result_dtype(name: str, reduction: str, data: Array, dtype: Any = None) -> Any:
    if dtype is None and reduction == "mean" and data.dtype in WHOLE_DTYPES:
        return real_dtype(data)
    if dtype is None:
        is_count = reduction == "sum" and data.dtype == bool
        return np.dtype(jax.dtypes.canonicalize_dtype(int) if is_count else data.dtype)
    check_dtype("dtype", dtype := np.dtype(dtype), ALL_DTYPES - {np.dtype(bool)})
    if dtype in WHOLE_DTYPES and (reduction == "mean" or data.dtype not in WHOLE_DTYPES):
        raise TypeError(f"dtype {dtype} cannot hold a {reduction} of {name}, which is {data.dtype}")
    if data.dtype in COMPLEX_DTYPES and dtype not in COMPLEX_DTYPES:
        raise TypeError(f"dtype must be complex as {name} is, not {dtype}")
    return dtype


def _reduce(
    reduction: str,
    data: Any,
    segment_ids: Any,
    num_segments: Any,
    indices_are_sorted: Any,
    unique_indices: Any,
    bucket_size: Any,
    mode: Any,
    out_sharding: Any,
    where: Any,
    dtype: Any = None,
) -> jax.Array:
    as_flag("indices_are_sorted", indices_are_sorted)
    as_flag("unique_indices", unique_indices)
    if bucket_size is not None:
        as_integer("bucket_size", bucket_size)
    if isinstance(mode, jax.lax.GatherScatterMode):
        mode = mode.name.lower().removeprefix("fill_or_")
    clips = mode is not None and as_choice("mode", mode, _MODES) == "clip"
    dtypes = WITH_BOOL if reduction in ("min", "max") else ALL_DTYPES
    data, ids, rows, elements, count = read_segments(data, segment_ids, num_segments, where, dtypes)
    options = reduction, count, result_dtype("data", reduction, data, dtype), clips, (out_sharding,)
    result: jax.Array = _reduced(data, ids, rows, elements, *options)
    return result


def segment_sum(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
    *,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """`jax.ops.segment_sum`, but accurate, and with the same bits in any order and on any devices.

    Args:
      data: an array whose shape starts with that of the ids. It may be a masked array.
      segment_ids: integers, of any shape. Those that are out of range are dropped.
      num_segments: up to 2^31 - 1. If the ids are not traced, it defaults to their greatest plus 1.
      indices_are_sorted: changes nothing, nor do `unique_indices` and `bucket_size`.
      mode: "clip" moves the ids into range instead of dropping them.
      out_sharding: the result's, on Explicit axes.
      where: true for what counts. It broadcasts to the ids, or if it has more dimensions, to data.
      dtype: the result's, by default data's. Integers wrap in it, and floats are rounded once.

    Example:
      >>> print(jax_gpuops.segment_sum(np.float32([1e8, 1, 5, -1e8]), [0, 0, 1, 0]))
      [1. 5.]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _reduce("sum", data, segment_ids, num_segments, *hints, mode, out_sharding, where, dtype)


def segment_mean(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
    *,
    where: ArrayLike | None = None,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Like `segment_sum`, but divided by the count before it is rounded. An empty mean is NaN.

    Example:
      >>> print(jax_gpuops.segment_mean(np.float32([1, 2, 6]), [0, 0, 2]))
      [1.5 nan 6. ]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _reduce(
        "mean", data, segment_ids, num_segments, *hints, mode, out_sharding, where, dtype
    )


def segment_min(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """`jax.ops.segment_min`. NaN wins, and an empty segment gives the dtype's greatest value.

    Example:
      >>> print(jax_gpuops.segment_min(np.float32([1, 2, 6]), [0, 0, 2]))
      [ 1. inf  6.]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _reduce("min", data, segment_ids, num_segments, *hints, mode, out_sharding, where)


def segment_max(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    indices_are_sorted: bool = False,
    unique_indices: bool = False,
    bucket_size: int | None = None,
    mode: Any = None,
    out_sharding: Any = None,
    *,
    where: ArrayLike | None = None,
) -> jax.Array:
    """`jax.ops.segment_max`. NaN wins, and an empty segment gives the dtype's least value.

    Example:
      >>> print(jax_gpuops.segment_max(np.float32([1, 2, 6]), [0, 0, 2]))
      [  2. -inf   6.]
    """
    hints = indices_are_sorted, unique_indices, bucket_size
    return _reduce("max", data, segment_ids, num_segments, *hints, mode, out_sharding, where)
