"""Exact quantiles, with no sort and no gather."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import Array, as_axes, as_choice, as_flag
from jax_gpuops._core.inputs import as_data, with_rank
from jax_gpuops._core.scalars import Floats, as_floats, floats_operand, packed_floats
from jax_gpuops._ops.order.quantile_op import quantiles, value_dtype
from jax_gpuops._ops.order.statistics import Axis
from jax_gpuops._ops.order.weights import as_weights, check_weights
from jax_gpuops._primitives import dispatch

Fractions = ArrayLike | Sequence[ArrayLike]

_HALF = 0.5


class _Options(NamedTuple):
    axes: tuple[int, ...]
    method: str
    ignore_nan: bool
    absolute: bool
    q_divisor: float
    dtype: Any


class _Layout(NamedTuple):
    q_shape: tuple[int, ...]
    keepdims: bool


@dispatch.jit(4, 5)
def _arranged(
    a: jax.Array, where: Any, weights: Any, q: Floats, options: _Options, layout: _Layout
) -> jax.Array:
    results = quantiles(
        x=a,
        where=with_rank(where, a.ndim),
        weights=with_rank(weights, a.ndim),
        q=floats_operand(q, a.ndim),
        with_neighbors=False,
        **options._asdict(),
    )
    values = jnp.moveaxis(results["values"], -1, 0)
    values = values if layout.keepdims else values.squeeze(options.axes)
    return (
        values.reshape(layout.q_shape + values.shape[1:]) if layout.q_shape else values.squeeze(0)
    )


def as_fractions(value: Any, top: int = 1) -> Array:
    q = as_floats("q", value, "%" if top == 100 else None)
    if isinstance(q, np.ndarray) and not all(0 <= each <= top for each in q.ravel().tolist()):
        raise ValueError(f"q must lie between 0 and {top}, but is {q}")
    return q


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
    (a, where, _), q = as_data("a", a, where), as_fractions(q, top)
    axes, method = as_axes(axis, a.ndim), as_choice("method", method, _native.choices["method"])
    dtype = value_dtype(a, method, absolute := as_flag("absolute", absolute))
    if dtype.kind in "iu" and any(a.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"a has empty slices, whose quantile is NaN, but method={method!r} gives {dtype}; "
            "convert a to a float dtype"
        )
    if weights is not None:
        if method != "inverted_cdf":
            raise ValueError(f"weights need method='inverted_cdf', as in NumPy, not {method!r}")
        weights, where = as_weights(weights, a, where, axis)
        check_weights(weights, a, where, axes, ignore_nan)
    options = _Options(axes, method, ignore_nan, absolute, top, dtype)
    layout = _Layout(q.shape, as_flag("keepdims", keepdims))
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
      q: a scalar or an array, between 0 and 1. Out of range, a traced one gives NaN.
      axis: the dimensions to reduce. None means all.
      method: any of NumPy's 13.
      keepdims: whether the reduced dimensions stay, with extent 1.
      where: bools or integers that broadcast to a, and are true for the elements that count. A
        slice with none gives NaN, or 0 if the result is an integer.
      absolute: whether to take the quantiles of `abs(a)`.
      weights: for method="inverted_cdf". They have the shape of the reduced dimensions, or
        broadcast to a. If a slice's are all zero, or any is negative or not finite, known ones
        raise and traced ones give NaN.

    Returns:
      An array with q's dimensions first. Its dtype is a's, except that interpolating
      between integers or float8 gives wider floats, and that absolute integers are unsigned.

    Example:
      >>> print(jax_gpuops.quantile([1, 9, 2, 8], [0.25, 0.5]))
      [1.75 5.  ]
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
    """Like `quantile`, but ignores NaNs.

    Example:
      >>> print(jax_gpuops.nanquantile([1, 9, np.nan, 2, 8], 0.5, method="lower"))
      2.0
    """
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
    """Like `quantile`, with q between 0 and 100.

    Example:
      >>> print(jax_gpuops.percentile([1, 9, 2], 75))
      5.5
    """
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
    """Like `percentile`, but ignores NaNs.

    Example:
      >>> print(jax_gpuops.nanpercentile([1, -9, np.nan], 100, absolute=True))
      9.0
    """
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
    """Returns `quantile(a, 0.5, axis)`.

    Example:
      >>> print(jax_gpuops.median([[1, 9, 2], [8, 3, 7]], axis=1))
      [2. 7.]
    """
    return _quantile(a, _HALF, axis, "linear", keepdims, where, absolute, None)


def nanmedian(
    a: ArrayLike,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
) -> jax.Array:
    """Like `median`, but ignores NaNs.

    Example:
      >>> print(jax_gpuops.nanmedian([1, 9, np.nan]))
      5.0
    """
    return _quantile(a, _HALF, axis, "linear", keepdims, where, absolute, None, ignore_nan=True)
