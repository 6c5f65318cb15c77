"""Where are the values that lie outside center ± radius, or are not zero?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    WITH_BOOL,
    Array,
    as_axes,
    as_flag,
    as_integer,
    check_known,
    fits,
)
from jax_gpuops._core.indexing import take
from jax_gpuops._core.inputs import as_array, read
from jax_gpuops._core.scalars import Bound
from jax_gpuops._core.widths import count_dtype, index_dtype
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._ops.outliers.count import count_outside
from jax_gpuops._ops.outliers.listing import select_op
from jax_gpuops._ops.outliers.mask import without_masked
from jax_gpuops._ops.outliers.predicate import ZERO
from jax_gpuops._primitives import dispatch

_MOST_DIMENSIONS = _native.constants["most_listed_dimensions"]


class Outliers(NamedTuple):
    """What `notnear_select` returns."""

    #: One array per dimension of x. Unused slots hold that dimension's length.
    indices: tuple[jax.Array, ...]
    #: The elements at those indices. Unused slots hold 0.
    values: jax.Array
    #: The number of outliers in all of x, which may exceed the number listed.
    count: jax.Array  # type: ignore[assignment]


jax.export.register_namedtuple_serialization(Outliers, serialized_name="jax_gpuops.Outliers")


class _Options(NamedTuple):
    size: Any
    flat: bool
    flag_nan: bool
    count_dtype: Any
    index_dtype: Any


def _listed(
    x: jax.Array, center: Bound, radius: Bound, options: _Options, with_values: bool
) -> Any:
    results = select_op(
        x=x,
        **predicate.bounds(center, radius, x.ndim),
        axes=as_axes(None, x.ndim),
        with_values=with_values,
        **options._asdict(),
    )
    return jax.tree.map(lambda result: result.squeeze(tuple(range(x.ndim))), results)


@dispatch.jit(4)
def _select(x: jax.Array, center: Bound, radius: Bound, masked: Any, options: _Options) -> Outliers:
    """If x holds only the flags of a masked array, the values come from that."""
    listed = _listed(x, center, radius, options, with_values=True)
    indices, values = tuple(listed["indices"]), listed["values"]
    if masked is not None:
        values = take(masked, indices, mode="fill", fill_value=0)
    return Outliers(indices, values, listed["count"])


@dispatch.jit(2)
def _nonzero(a: jax.Array, fills: Any, options: _Options) -> tuple[jax.Array, ...]:
    listed = _listed(a, ZERO, ZERO, options, with_values=False)
    count, indices = listed["count"], listed["indices"]
    if fills is None:
        return tuple(indices)
    used = jnp.arange(options.size, dtype=count.dtype) < count
    pairs = zip(indices, fills, strict=True)
    return tuple(jnp.where(used, index, fill.astype(index.dtype)) for index, fill in pairs)


def _as_options(
    name: str, x: Array, center: Bound, radius: Bound, size: Any, flat: bool, flag_nan: bool
) -> _Options:
    extents = [x.size] if flat else x.shape
    indices = index_dtype(name, max((n for n in extents if isinstance(n, int)), default=0))
    counts = count_dtype(name, x.size)
    if size is None:
        size = count_outside(x, center, radius, flag_nan, as_axes(None, x.ndim), False, counts)
        check_known("size", size)
        size = jax.device_get(size)
    if not jax.export.is_symbolic_dim(size):
        if (size := as_integer("size", size)) < 0:
            raise ValueError(f"size must not be negative, but is {size}")
        index_dtype("size", size)
    return _Options(size, flat, flag_nan, counts, indices)


def _check_rank(name: str, array: Array) -> None:
    if not 1 <= array.ndim <= _MOST_DIMENSIONS:
        raise ValueError(
            f"{name} must have 1 to {_MOST_DIMENSIONS} dimensions to be indexed, "
            f"not {array.ndim}; reshape it"
        )


def _as_fill(value: Any, dtype: np.dtype[Any]) -> Array:
    fill = as_array("fill_value", value, units=[None])
    if fill.ndim or fill.dtype.kind not in "iu":
        raise TypeError(
            "fill_value must be an integer, or a tuple of one per dimension, not "
            f"{fill.dtype} of shape {fill.shape}"
        )
    if isinstance(fill, jax.Array):
        return fill
    if not fits(fill, dtype):
        raise ValueError(f"fill_value is {fill}, which indices of {dtype} cannot hold")
    return fill.astype(dtype)


def _indices_of_nonzero(a: Any, size: Any, fill_value: Any, flat: bool) -> tuple[jax.Array, ...]:
    a, where, _ = read("a", a, WITH_BOOL)
    if not flat:
        _check_rank("a", a)
    if where is not None:
        a = without_masked(a, where, ZERO, ZERO, True)[0]
    options, fills = _as_options("a", a, ZERO, ZERO, size, flat, True), None
    if fill_value is not None:
        count = 1 if flat else a.ndim
        values = fill_value if isinstance(fill_value, tuple | list) else [fill_value] * count
        if len(values) != count:
            raise ValueError(
                f"fill_value must be one integer or {count} of them, not {len(values)}"
            )
        fills = [_as_fill(value, options.index_dtype) for value in values]
    indices: tuple[jax.Array, ...] = _nonzero(a, fills, options)
    return indices


def notnear_select(
    x: ArrayLike,
    center: ArrayLike,
    radius: ArrayLike,
    *,
    size: int | None = None,
    flag_nan: bool = False,
) -> Outliers:
    """Lists the first `size` elements that `notnear_center` flags, in row-major order.

    Args:
      x: as for `notnear_center`, with at least one dimension. It may be a masked array.
      center: as for `notnear_center`.
      radius: as for `notnear_center`.
      size: the length of the lists. Outside a trace it defaults to the number of outliers.
      flag_nan: as for `notnear_center`.

    Returns:
      Their indices, their values, and the true total. Unused slots are out of bounds, so that a
      scatter with `mode="drop"` ignores them. The values are differentiable in x.

    Example:
      >>> found = jax_gpuops.notnear_select([1, 9, 2, 8], 2, 1.5, size=3)
      >>> print(*found.indices, found.values, found.count)
      [1 3 4] [9 8 0] 2
    """
    data, flag_nan = read("x", x), as_flag("flag_nan", flag_nan)
    bounds = predicate.as_bounds(data, center, radius)
    _check_rank("x", data.array)
    operands = without_masked(data.array, data.where, *bounds, flag_nan)
    options = _as_options("x", *operands, size, False, flag_nan)
    outliers: Outliers = _select(*operands, None if data.where is None else data.array, options)
    return outliers


def nonzero(
    a: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> tuple[jax.Array, ...]:
    """`jnp.nonzero` in one read and with no gather. NaN and subnormals are nonzero.

    Args:
      a: an array of bools, floats or integers, with at least one dimension. It may be masked.
      size: the length of the results. Outside a trace it defaults to the number of nonzeros.
      fill_value: what unused slots hold: an integer, or one per dimension. The default is 0.

    Returns:
      One array of indices per dimension, in row-major order.

    Example:
      >>> print(*jax_gpuops.nonzero([[0, 7], [5, 0]]))
      [0 1] [1 0]
    """
    return _indices_of_nonzero(a, size, fill_value, flat=False)


def flatnonzero(
    a: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> jax.Array:
    """`jnp.flatnonzero`: like `nonzero`, with indices into the flattened array.

    Example:
      >>> print(jax_gpuops.flatnonzero([[0, 7], [5, 0]], size=3, fill_value=-1))
      [ 1  2 -1]
    """
    return _indices_of_nonzero(a, size, fill_value, flat=True)[0]
