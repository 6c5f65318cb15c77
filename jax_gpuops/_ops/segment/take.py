"""Rows of a table, by index."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import (
    ALL_DTYPES,
    INTEGER_DTYPES,
    WHOLE_DTYPES,
    as_axes,
    as_choice,
    as_flag,
    as_integer,
    check_scalar,
    limits,
    saturated,
)
from jax_gpuops._core.inputs import as_array
from jax_gpuops._ops.segment import ops
from jax_gpuops._ops.segment.arguments import (
    nan_unless,
    on_parts,
    resharded,
)
from jax_gpuops._primitives import dispatch
from jax_gpuops._sharding.explicit import entries_of


def _in_range(indices: jax.Array, count: Any, mode: str) -> jax.Array:
    """As int32. Those that `fill` leaves without a row are not."""
    if mode == "wrap":
        wide = indices.astype(f"{indices.dtype.kind}{max(indices.dtype.itemsize, 4)}")
        return (wide % jnp.asarray(count, wide.dtype)).astype(np.int32)
    indices, end = saturated(indices, np.dtype(np.int32)), jnp.asarray(count, np.int32)
    return (
        jnp.clip(indices, 0, end - 1)
        if mode == "clip"
        else indices + end * (indices < 0).astype(end.dtype)
    )


@jax.custom_jvp
def _filled(taken: jax.Array, has_row: jax.Array, fill: Any) -> jax.Array:
    if fill is None:
        return nan_unless(has_row, taken)
    return jnp.where(has_row, taken, jax.lax.stop_gradient(fill).astype(taken.dtype))


# The tangent is zero there already, and a gradient would pay a pass over the data to zero it.
_filled.defjvp(lambda primals, tangents: (_filled(*primals), tangents[0]))


@dispatch.jit(3, 4, 5)
def _take(
    table: jax.Array, indices: jax.Array, fill: Any, axis: Any, mode: str, out_sharding: tuple[Any]
) -> jax.Array:
    table, axis = (table.ravel(), 0) if axis is None else (table, axis % table.ndim)
    count = table.shape[axis]
    entries, wanted = entries_of(jax.typeof(table)), entries_of(jax.typeof(indices))
    ids = _in_range(indices, count, mode)
    # Along a mesh axis that cuts the table, every device needs all the ids.
    used = {name for entry in entries for name in entry or ()}
    free = tuple(tuple(a for a in entry or () if a not in used) or None for entry in wanted)
    if conflicts := free != wanted:
        ids = resharded(ids, jax.P(*free))
    rank, own = table.ndim + ids.ndim, range(axis + 1, axis + 1 + ids.ndim)
    ids = jax.lax.expand_dims(ids, [i for i in range(rank) if i not in own])

    def take(part: jax.Array) -> Any:
        part = jax.lax.expand_dims(part.astype(np.uint8) if part.dtype == bool else part, own)
        rows = ops.numbers(count, axis, part, entries[axis])
        arguments = {"ids": ids, "table_rows": rows, "axes": [axis - rank], "index_rank": len(own)}
        return ops.take(table=part, **arguments)["taken"]

    taken = on_parts(take, table).astype(table.dtype)
    if mode == "fill":
        taken = _filled(taken, (ids >= 0) & (ids < count), fill)
    taken = taken.squeeze(axis)
    kept = {name for entry in (*entries[:axis], *entries[axis + 1 :]) for name in entry or ()}
    if conflicts and all(kept.isdisjoint(entry or ()) for entry in wanted):
        taken = resharded(taken, jax.P(*entries[:axis], *wanted, *entries[axis + 1 :]))
    return resharded(taken, *out_sharding)


def _as_fill(value: Any, dtype: np.dtype[Any]) -> Any:
    """None stands for NaN."""
    if value is None and dtype not in WHOLE_DTYPES:
        return None
    if value is None:
        value = dtype == np.bool_ or limits(dtype).min or limits(dtype).max
    check_scalar("fill_value", fill := as_array("fill_value", value, ALL_DTYPES))
    if isinstance(fill, jax.Array):
        return fill
    with np.errstate(all="ignore"):
        converted = fill.astype(dtype)
    if dtype in WHOLE_DTYPES and converted != fill:
        raise ValueError(f"fill_value is {value}, which the table's dtype {dtype} cannot hold")
    return converted


def take(
    table: ArrayLike,
    indices: ArrayLike,
    axis: int | None = 0,
    *,
    mode: str | None = None,
    unique_indices: bool = False,
    indices_are_sorted: bool = False,
    fill_value: ArrayLike | None = None,
    out_sharding: Any = None,
) -> jax.Array:
    """`jnp.take`, whose gradient is a `segment_sum`. A sharded table is never gathered.

    Args:
      table: an array with any sharding.
      indices: integers, of any shape.
      axis: the one to index, which unlike `jnp.take`'s is 0 by default. None flattens the table.
      mode: with "fill", the default, a negative index counts from the end, and one that is out of
        range gives `fill_value`. "clip" and "wrap" are NumPy's.
      unique_indices: changes nothing, nor does `indices_are_sorted`.
      fill_value: by default NaN, the least signed or greatest unsigned integer, or True.
      out_sharding: the result's, on Explicit axes.

    Example:
      >>> print(jax_gpuops.take(np.float32([5, 6, 7]), [2, -3, 9]))
      [ 7.  5. nan]
    """
    as_flag("unique_indices", unique_indices)
    as_flag("indices_are_sorted", indices_are_sorted)
    mode = as_choice("mode", "fill" if mode is None else mode, ("fill", "clip", "wrap"))
    table, indices = (
        as_array("table", table, ALL_DTYPES),
        as_array("indices", indices, INTEGER_DTYPES),
    )
    if axis is not None:
        (axis,) = as_axes(as_integer("axis", axis, "None or an integer"), table.ndim)
    count = table.size if axis is None else table.shape[axis]
    if count == 0 and indices.size != 0:
        raise IndexError("the table is empty along the axis, so nothing can be taken from it")
    if isinstance(count, int) and count > ops.MOST_SEGMENTS:
        raise ValueError(f"the table must have at most {ops.MOST_SEGMENTS} rows, but has {count}")
    fill = _as_fill(fill_value, table.dtype)
    taken: jax.Array = _take(table, indices, fill, axis, mode, (out_sharding,))
    return taken
