"""Exact quantiles, with no sort and no gather."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import (
    WITH_BOOL,
    Array,
    as_array,
    as_axes,
    as_axis_tuple,
    as_choice,
    as_flag,
)
from jax_gpuops._core.scalars import Floats, as_floats, floats_operand, packed_floats
from jax_gpuops._ops.order.quantile_op import quantiles, value_dtype
from jax_gpuops._ops.order.statistics import Axis, as_data, with_rank

Fractions = ArrayLike | Sequence[ArrayLike]

_HALF = np.float64(0.5)


class _Options(NamedTuple):
    axes: tuple[int, ...]
    method: str
    ignore_nan: bool
    absolute: bool
    q_divisor: float


class _Layout(NamedTuple):
    has_q_axis: bool
    keepdims: bool
    # The dimension of a that each of the weights' goes with.
    weight_axes: tuple[int, ...]


@dispatch.jit(4, 5)
def _arranged(
    a: jax.Array, where: Any, weights: Any, q: Floats, options: _Options, layout: _Layout
) -> jax.Array:
    if weights is not None:
        in_order = weights.transpose(np.argsort(layout.weight_axes).tolist())
        weights = jax.lax.expand_dims(in_order, list({*range(a.ndim)} - {*layout.weight_axes}))
    results = quantiles(
        x=a,
        where=with_rank(where, a.ndim),
        weights=weights,
        q=floats_operand(q, a.ndim),
        with_neighbors=False,
        **options._asdict(),
    )
    values = jnp.moveaxis(results["values"], -1, 0)
    return values.squeeze(
        (0,) * (not layout.has_q_axis) + (() if layout.keepdims else options.axes)
    )


def as_fractions(value: Any, top: int = 1) -> Array:
    q = as_floats("q", value, "%" if top == 100 else None)
    if q.ndim > 1:
        raise ValueError(f"q must be a scalar or have one dimension, but has shape {q.shape}")
    if isinstance(q, np.ndarray) and not all(0 <= each <= top for each in q.ravel().tolist()):
        raise ValueError(f"q must lie between 0 and {top}, but is {q}")
    return q


def _as_weights(value: Any, a: Array, axis: Axis, method: str) -> tuple[Array, tuple[int, ...]]:
    if method != "inverted_cdf":
        raise ValueError(f"weights need method='inverted_cdf', as in NumPy, not {method!r}")
    weights = as_array("weights", value, WITH_BOOL)
    axes = tuple(range(a.ndim))
    if weights.shape != a.shape and axis is not None:
        axes = tuple(each % a.ndim for each in as_axis_tuple(axis))
    if weights.shape != (wanted := tuple(a.shape[each] for each in axes)):
        other = "" if wanted == a.shape else f", or {wanted} for the axes alone"
        raise ValueError(f"weights must have a's shape {a.shape}{other}, not {weights.shape}")
    return weights, axes


def _quantile(
    a: Any,
    q: Any,
    axis: Axis,
    method: str,
    keepdims: bool,
    where: Any,
    absolute: bool,
    weights: Any,
    *,
    ignore_nan: bool = False,
    top: int = 1,
) -> jax.Array:
    (a, where), q = as_data("a", a, where), as_fractions(q, top)
    axes, method = as_axes(axis, a.ndim), as_choice("method", method, _native.choices["method"])
    options = _Options(axes, method, ignore_nan, as_flag("absolute", absolute), top)
    dtype = value_dtype(a.dtype, method, options.absolute)
    if dtype.kind in "iu" and any(a.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"a has empty slices, whose quantile is NaN, but method={method!r} gives {dtype}; "
            "convert a to a float dtype"
        )
    weights, weight_axes = (None, ()) if weights is None else _as_weights(weights, a, axis, method)
    # An element that is left out may have any weight.
    is_checkable = isinstance(weights, np.ndarray) and where is None and not ignore_nan
    if is_checkable and not ((weights >= 0) & (weights < np.inf)).all():
        raise ValueError("weights must be finite and not negative")
    layout = _Layout(q.ndim == 1, as_flag("keepdims", keepdims), weight_axes)
    values: jax.Array = _arranged(a, where, weights, packed_floats(q), options, layout)
    return values


def quantile(
    a: ArrayLike,
    q: Fractions,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Returns quantiles of `a` along `axis`. A slice that is empty or has a NaN gives NaN.

    The position and the interpolation are computed in float64, whether or not x64 is on, and the
    result is rounded once. It is differentiable, and tied elements share the gradient.

    Args:
      a: an array of floats or integers, with any shape and sharding. It may be a masked array.
      q: a scalar or a 1-D array, between 0 and 1. Out of range, a traced one gives NaN.
      axis: the dimensions to reduce. None means all.
      method: any of NumPy's 13.
      keepdims: whether the reduced dimensions stay, with extent 1.
      where: bools that broadcast to a, and are True for the elements that count. A slice with none
        gives NaN, or 0 if the result is an integer.
      absolute: whether to take the quantiles of `abs(a)`.
      weights: for method="inverted_cdf". They have a's shape, or that of the reduced dimensions. A
        slice gives NaN if they are all zero, or any is negative or not finite.

    Returns:
      An array with q's dimension first, if it has one. Its dtype is a's, except that interpolating
      between integers or float8 gives wider floats, and that absolute integers are unsigned.
    """
    return _quantile(a, q, axis, method, keepdims, where, absolute, weights)


def nanquantile(
    a: ArrayLike,
    q: Fractions,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Like `quantile`, but ignores NaNs."""
    return _quantile(a, q, axis, method, keepdims, where, absolute, weights, ignore_nan=True)


def percentile(
    a: ArrayLike,
    q: Fractions,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Like `quantile`, with q between 0 and 100."""
    return _quantile(a, q, axis, method, keepdims, where, absolute, weights, top=100)


def nanpercentile(
    a: ArrayLike,
    q: Fractions,
    axis: Axis = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Like `percentile`, but ignores NaNs."""
    return _quantile(
        a, q, axis, method, keepdims, where, absolute, weights, ignore_nan=True, top=100
    )


def median(
    a: ArrayLike,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
) -> jax.Array:
    """Returns `quantile(a, 0.5, axis)`."""
    return _quantile(a, _HALF, axis, "linear", keepdims, where, absolute, None)


def nanmedian(
    a: ArrayLike,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
) -> jax.Array:
    """Like `median`, but ignores NaNs."""
    return _quantile(a, _HALF, axis, "linear", keepdims, where, absolute, None, ignore_nan=True)
