"""Exact quantiles, with no sort and no gather."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_array, as_axes, as_choice, as_flag
from jax_gpuops._core.scalars import Floats, as_floats, as_tail, packed_floats
from jax_gpuops._ops.order.statistics import (
    INTERPOLATING,
    METHODS,
    Statistic,
    inexact,
    statistics_op,
)

Axis = int | Sequence[int] | None
Fractions = ArrayLike | Sequence[ArrayLike]

_HALF = np.float64(0.5)


class _Options(NamedTuple):
    axes: tuple[int, ...]
    method: int
    ignore_nan: bool
    q_divisor: int


def _jvp(primals: Any, tangents: Any, *, with_neighbors: bool, **params: Any) -> tuple[Any, Any]:
    """Near its arguments, a quantile is `(1 - weight) * lower + weight * upper`.

    The kernel also gives the bits of those two elements, the weight, and the slopes in q of the
    quantile and of the weight. All their tangents are made of these, so this serves every order.
    """
    (a, _), (a_tangent, q_tangent) = primals, tangents
    results = _quantiles(*primals, with_neighbors=True, **params)
    values, lower_bits, upper_bits, weight, slope, weight_slope = results
    real, axes = weight.dtype, tuple(axis - 1 for axis in params["axes"])

    def shares(bits: jax.Array) -> jax.Array:
        # As bits, since XLA may flush subnormals. The two zeros tie.
        own = a[..., None].view(bits.dtype)
        ties = ((own == bits) | ((own | bits) << 1 == 0)) & ~jnp.isnan(values)
        return jnp.divide(ties.astype(real), jnp.maximum(ties.sum(axes, real, keepdims=True), 1))

    terms, weight_tangent, slope_tangent = [], None, None
    if a_tangent is not None:
        lower, upper = shares(lower_bits), shares(upper_bits)
        # An element with no share must not pass on a NaN tangent.
        moves = jnp.where(lower + upper > 0, a_tangent[..., None].astype(real), 0)
        terms.append((((1 - weight) * lower + weight * upper) * moves).sum(axes, keepdims=True))
        slope_tangent = weight_slope * ((upper - lower) * moves).sum(axes, keepdims=True)
    if q_tangent is not None:
        terms.append(slope * q_tangent.astype(real))
        weight_tangent = weight_slope * q_tangent.astype(real)
    tangent = sum(terms[1:], terms[0]).astype(values.dtype)
    pushed = tangent, None, None, weight_tangent, slope_tangent, None
    return (results, pushed) if with_neighbors else (results[:1], pushed[:1])


_quantiles = statistics_op()
_quantiles.define_jvp(_jvp)


@dispatch.jit(2, 3, 4)
def _arranged(a: jax.Array, q: Floats, options: _Options, scalar: bool, keep: bool) -> jax.Array:
    # The result has a's dimensions, with extent 1 where reduced, and then one for q.
    (values,) = _quantiles(
        a,
        as_tail(q, a.ndim),
        statistic=Statistic.QUANTILE,
        with_neighbors=False,
        **options._asdict(),
    )
    return jnp.moveaxis(values, -1, 0).squeeze((0,) * scalar + (() if keep else options.axes))


def _quantile(
    a: Any, q: Any, axis: Axis, method: str, keepdims: bool, ignore_nan: bool, top: int = 1
) -> jax.Array:
    a, q = as_array("a", a), as_floats("q", q, "%" if top == 100 else None)
    axes = as_axes(axis, a.ndim)
    options = _Options(axes, as_choice("method", method, METHODS), ignore_nan, top)
    if q.ndim > 1:
        raise ValueError(f"q must be a scalar or have one dimension, but has shape {q.shape}")
    if isinstance(q, np.ndarray) and not all(0 <= each <= top for each in q.ravel().tolist()):
        raise ValueError(f"q must lie between 0 and {top}, but is {q}")
    is_integer = inexact(a.dtype) != a.dtype and method not in INTERPOLATING
    if is_integer and any(a.shape[axis] == 0 for axis in axes):
        raise ValueError(
            f"a has empty slices, whose quantile is NaN, but method={method!r} gives {a.dtype}; "
            "convert a to a float dtype"
        )
    keepdims = as_flag("keepdims", keepdims)
    values: jax.Array = _arranged(a, packed_floats(q), options, q.ndim == 0, keepdims)
    return values


def quantile(
    a: ArrayLike, q: Fractions, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> jax.Array:
    """Returns quantiles of `a` along `axis`. A slice that is empty or has a NaN gives NaN.

    The position `q * (n - 1)` and the interpolation are computed in float64, whether or not x64 is
    on, and the result is rounded once. It is differentiable, and tied elements share the gradient.

    Args:
      a: an array of floats or integers, with any shape and sharding.
      q: a scalar or a 1-D array, between 0 and 1. Out of range, a traced one gives NaN.
      axis: the dimensions to reduce. None means all.
      method: "linear", "lower", "higher", "midpoint" or "nearest", as in NumPy.
      keepdims: whether the reduced dimensions stay, with extent 1.

    Returns:
      An array with q's dimension first, if it has one. Its dtype is a's, except that interpolating
      between integers gives floats.
    """
    return _quantile(a, q, axis, method, keepdims, ignore_nan=False)


def nanquantile(
    a: ArrayLike, q: Fractions, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> jax.Array:
    """Like `quantile`, but ignores NaNs."""
    return _quantile(a, q, axis, method, keepdims, ignore_nan=True)


def percentile(
    a: ArrayLike, q: Fractions, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> jax.Array:
    """Like `quantile`, with q between 0 and 100."""
    return _quantile(a, q, axis, method, keepdims, ignore_nan=False, top=100)


def nanpercentile(
    a: ArrayLike, q: Fractions, axis: Axis = None, *, method: str = "linear", keepdims: bool = False
) -> jax.Array:
    """Like `percentile`, but ignores NaNs."""
    return _quantile(a, q, axis, method, keepdims, ignore_nan=True, top=100)


def median(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> jax.Array:
    """Returns `quantile(a, 0.5, axis)`."""
    return _quantile(a, _HALF, axis, "linear", keepdims, ignore_nan=False)


def nanmedian(a: ArrayLike, axis: Axis = None, *, keepdims: bool = False) -> jax.Array:
    """Like `median`, but ignores NaNs."""
    return _quantile(a, _HALF, axis, "linear", keepdims, ignore_nan=True)
