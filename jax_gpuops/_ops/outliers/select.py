"""Where are the values that lie outside center ± radius, or are not zero?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import (
    WITH_BOOL,
    Array,
    as_array,
    as_axes,
    as_flag,
    as_integer,
    index_dtype,
    known_integer,
)
from jax_gpuops._core.scalars import Bound, as_bound, as_predicate
from jax_gpuops._core.units import in_unit
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._ops.outliers.count import count_outside
from jax_gpuops._ops.outliers.listing import select_op

_ZERO = as_bound("zero", 0, ())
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


def _listed(name: str, x: jax.Array, center: Bound, radius: Bound, **parameters: Any) -> Any:
    results = select_op(
        x=x,
        **predicate.bounds(center, radius, x.ndim),
        axes=as_axes(None, x.ndim),
        index_dtype=index_dtype(name, x.size),
        **parameters,
    )
    return jax.tree.map(lambda result: result.squeeze(tuple(range(x.ndim))), results)


@dispatch.jit(3, 4)
def _select(x: jax.Array, center: Bound, radius: Bound, flag_nan: bool, size: int) -> Outliers:
    listed = _listed(
        "x", x, center, radius, size=size, flat=False, with_values=True, flag_nan=flag_nan
    )
    return Outliers(tuple(listed["indices"]), listed["values"], listed["count"])


@dispatch.jit(2, 3)
def _nonzero(a: jax.Array, fills: Any, size: int, flat: bool) -> tuple[jax.Array, ...]:
    listed = _listed("a", a, _ZERO, _ZERO, size=size, flat=flat, with_values=False, flag_nan=True)
    count, indices = listed["count"], listed["indices"]
    if fills is None:
        return tuple(indices)
    used = jnp.arange(size, dtype=count.dtype) < count
    pairs = zip(indices, fills, strict=True)
    return tuple(jnp.where(used, index, fill.astype(index.dtype)) for index, fill in pairs)


def _as_size(size: Any, x: Array, center: Bound, radius: Bound, flag_nan: bool) -> Any:
    if size is None:
        return known_integer(
            "size", count_outside(x, center, radius, flag_nan, as_axes(None, x.ndim))
        )
    if jax.export.is_symbolic_dim(size):
        return size
    length = as_integer("size", size)
    if length < 0:
        raise ValueError(f"size must not be negative, but is {length}")
    index_dtype("size", length)
    return length


def _check_rank(name: str, array: Array) -> None:
    if not 1 <= array.ndim <= _MOST_DIMENSIONS:
        raise ValueError(
            f"{name} must have 1 to {_MOST_DIMENSIONS} dimensions to be indexed, "
            f"not {array.ndim}; reshape it"
        )


def _as_fills(fill_value: Any, count: int) -> list[Array] | None:
    if fill_value is None:
        return None
    values = fill_value if isinstance(fill_value, tuple | list) else [fill_value] * count
    if len(values) != count:
        raise ValueError(f"fill_value must be one integer or {count} of them, not {len(values)}")
    fills = [as_array("fill_value", in_unit("fill_value", value, None)) for value in values]
    for fill in fills:
        if fill.ndim or fill.dtype.kind not in "iu":
            raise TypeError(
                "fill_value must be an integer, or a tuple of one per dimension, not "
                f"{fill.dtype} of shape {fill.shape}"
            )
    return fills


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
      x: as for `notnear_center`, with at least one dimension.
      center: as for `notnear_center`.
      radius: as for `notnear_center`.
      size: the length of the lists. Outside a trace it defaults to the number of outliers.
      flag_nan: whether NaN elements count as outside.

    Returns:
      Their indices, their values, and the true total. Unused slots are out of bounds, so that a
      scatter with `mode="drop"` ignores them. The values are differentiable in x.
    """
    operands = as_predicate(x, center, radius)
    _check_rank("x", operands[0])
    flag_nan = as_flag("flag_nan", flag_nan)
    outliers: Outliers = _select(*operands, flag_nan, _as_size(size, *operands, flag_nan))
    return outliers


def nonzero(
    a: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> tuple[jax.Array, ...]:
    """`jnp.nonzero` in one read and with no gather. NaN and subnormals are nonzero.

    Args:
      a: an array of bools, floats or integers, with at least one dimension.
      size: the length of the results. Outside a trace it defaults to the number of nonzeros.
      fill_value: what unused slots hold: an integer, or one per dimension. The default is 0.

    Returns:
      One array of indices per dimension, in row-major order.
    """
    a = as_array("a", a, WITH_BOOL)
    _check_rank("a", a)
    fills = _as_fills(fill_value, a.ndim)
    indices: tuple[jax.Array, ...] = _nonzero(
        a, fills, _as_size(size, a, _ZERO, _ZERO, True), False
    )
    return indices


def flatnonzero(
    a: ArrayLike,
    *,
    size: int | None = None,
    fill_value: ArrayLike | Sequence[ArrayLike] | None = None,
) -> jax.Array:
    """`jnp.flatnonzero`: like `nonzero`, with indices into the flattened array."""
    a = as_array("a", a, WITH_BOOL)
    fills = _as_fills(fill_value, 1)
    indices: jax.Array = _nonzero(a, fills, _as_size(size, a, _ZERO, _ZERO, True), True)[0]
    return indices
