"""The distinct elements of an array."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import (
    FLOAT_DTYPES,
    WHOLE_DTYPES,
    WITH_BOOL,
    Array,
    as_flag,
    as_integer,
    broadcasts,
    check_known,
)
from jax_gpuops._core.indexing import replicated
from jax_gpuops._core.inputs import as_array, with_rank
from jax_gpuops._core.widths import index_dtype
from jax_gpuops._ops.order.keys import is_nan
from jax_gpuops._ops.segment.take import take
from jax_gpuops._ops.sort.distinct import distinct, is_long
from jax_gpuops._ops.sort.flat import shared_out
from jax_gpuops._ops.sort.sort import as_numbers, sorted_axes
from jax_gpuops._primitives import dispatch


class _Options(NamedTuple):
    size: Any
    equal_nan: bool
    with_firsts: bool
    with_inverse: bool
    with_counts: bool
    dtype: Any


def _of_elements(x: jax.Array, options: _Options) -> dict[str, Any]:
    axes = tuple(range(-max(x.ndim, 1), 0))
    found = distinct(x=jnp.atleast_1d(as_numbers(x)), axes=axes, **options._asdict())
    lists = {
        name: own if name == "inverse" and x.ndim else own.squeeze(range(len(axes)))
        for name, own in found.items()
    }
    if is_long(options.size):
        lists |= {
            a: shared_out(own, x) for a, own in lists.items() if a not in ("inverse", "total")
        }
    return lists | {"values": lists["values"].astype(x.dtype)}


def _numbered(x: jax.Array, equal_nan: bool, dtype: Any) -> Any:
    """Numbers the rows of a matrix in their order. Each round merges pairs of columns."""

    def within_columns(keys: jax.Array) -> Any:
        options = _Options(0, True, False, True, False, dtype)
        return distinct(x=keys, axes=(-2,), **options._asdict())["inverse"]

    keys = within_columns(as_numbers(jax.lax.stop_gradient(x)))
    if not equal_nan:
        own = is_nan(x).any(1, keepdims=True)
        keys = jnp.concatenate([keys, own.cumsum(0, dtype) * own], 1)
    while (columns := keys.shape[1]) > 1:
        with jax.enable_x64(True):
            keys = jnp.pad(keys, [(0, 0), (0, columns % 2)]).astype(np.uint64)
            keys = within_columns(keys[:, ::2] << np.uint64(32) | keys[:, 1::2])
    return keys.squeeze(1)


def _of_subarrays(x: jax.Array, axis: int, options: _Options) -> dict[str, Any]:
    moved = jnp.moveaxis(x, axis, 0)
    if columns := math.prod(moved.shape[1:]):
        sharding = jax.typeof(moved).sharding
        if any(sharding.spec[1:]):
            moved = jax.reshard(moved, sharding.update(spec=jax.P(sharding.spec[0])))
        numbers = _numbered(moved.reshape(len(moved), columns), options.equal_nan, options.dtype)
    else:
        numbers = jnp.zeros(len(moved), np.int32)
    lists = _of_elements(numbers, options._replace(with_firsts=True))
    if not len(moved):
        shape = [options.size if i == axis % x.ndim else n for i, n in enumerate(x.shape)]
        return lists | {"values": jnp.zeros(shape, x.dtype)}
    return lists | {"values": take(x, lists["firsts"], axis, mode="clip")}


@dispatch.jit(2, 3)
def _unique(x: jax.Array, fill: Any, axis: Any, options: _Options) -> dict[str, Any]:
    lists = _of_elements(x, options) if axis is None else _of_subarrays(x, axis, options)
    if fill is None:
        return lists
    values = jnp.moveaxis(lists["values"], axis or 0, 0)
    slots = jnp.arange(options.size, dtype=options.dtype)
    is_used = jax.lax.expand_dims(slots < lists["total"], range(1, values.ndim))
    fill = with_rank(replicated(fill).astype(x.dtype), values.ndim)
    return lists | {"values": jnp.moveaxis(jnp.where(is_used, values, fill), 0, axis or 0)}


def _as_fill(value: Any, ar: Array, axis: Any, size: Any) -> Any:
    fill = as_array("fill_value", value, WITH_BOOL)
    shape = (size, *(n for i, n in enumerate(ar.shape) if axis is not None and i != axis % ar.ndim))
    if not broadcasts(fill.shape, shape):
        raise ValueError(f"fill_value must broadcast to {shape}, but has shape {fill.shape}")
    if isinstance(fill, jax.Array):
        return fill
    with np.errstate(all="ignore"):
        converted = fill.astype(ar.dtype)
    if ar.dtype in WHOLE_DTYPES and (converted != fill).any():
        raise ValueError(f"fill_value is {value}, which ar's dtype {ar.dtype} cannot hold")
    return converted


def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: int | None = None,
    fill_value: ArrayLike | None = None,
    sorted: bool = True,
) -> Any:
    """`jnp.unique`: the distinct elements in the order of `sort`, with no gather.

    Args:
      ar: an array of floats, integers or bools, with any shape and sharding.
      return_index: whether to return the flat index at which each first occurs.
      return_inverse: whether to return each element's place among all the distinct ones.
      return_counts: whether to return how often each occurs.
      axis: compares whole subarrays along this dimension, instead of elements.
      equal_nan: whether all NaNs count as one.
      size: the length of the lists. Outside a trace it defaults to the number of distinct elements.
      fill_value: what unused slots hold. The default is the least element. Their count is 0.
      sorted: changes nothing.

    Returns:
      The distinct elements, or a tuple of those and what else was asked for.

    Example:
      >>> print(*jax_gpuops.unique([3, 1, 3, 7], return_counts=True, size=4, fill_value=-1))
      [ 1  3  7 -1] [1 2 1 0]
    """
    as_flag("sorted", sorted)
    ar = as_array("ar", ar, WITH_BOOL)
    axis = None if axis is None else sorted_axes(ar, axis)[0]
    length = ar.size if axis is None else ar.shape[axis]
    if axis is not None and isinstance(length, int) and length >= 2**31:
        raise ValueError(f"axis {axis} must have fewer than 2^31 subarrays, but has {length}")
    wanted = {"firsts": return_index, "inverse": return_inverse, "counts": return_counts}
    options = _Options(
        length,
        as_flag("equal_nan", equal_nan) or ar.dtype not in FLOAT_DTYPES,
        as_flag("return_index", return_index),
        as_flag("return_inverse", return_inverse),
        as_flag("return_counts", return_counts),
        index_dtype("ar", length, signed=True),
    )
    if size is None:
        lists = _of_any_size(ar, axis, options)
    else:
        if not jax.export.is_symbolic_dim(size) and (size := as_integer("size", size)) < 0:
            raise ValueError(f"size must not be negative, but is {size}")
        if length == 0 and size != 0 and fill_value is None:
            raise ValueError("ar is empty, so a size needs a fill_value")
        index_dtype("size", size, signed=True)
        fill = None if fill_value is None else _as_fill(fill_value, ar, axis, size)
        lists = _unique(ar, fill, axis, options._replace(size=size))
    others = [lists[name] for name, is_wanted in wanted.items() if is_wanted]
    return (lists["values"], *others) if others else lists["values"]


def _of_any_size(ar: Array, axis: Any, options: _Options) -> Any:
    lists = _unique(ar, None, axis, options)
    check_known("size", lists["total"])
    total = int(jax.device_get(lists.pop("total")))
    # Cutting sharded lists short would gather them first.
    if isinstance(ar, jax.Array) and not ar.is_fully_replicated:
        del lists
        return _unique(ar, None, axis, options._replace(size=total))
    inverse, values = lists.pop("inverse", None), lists.pop("values")
    short = {name: own[:total] for name, own in lists.items()}
    before = (slice(None),) * ((axis or 0) % values.ndim)
    return short | {"inverse": inverse, "values": values[(*before, slice(total))]}
