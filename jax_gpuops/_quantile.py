"""Exact quantiles, with no sort and no gather."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import as_array, as_axes, as_choice, as_flag
from jax_gpuops._core.scalars import as_floats, packed_floats
from jax_gpuops._statistics import INTERPOLATING, METHODS, Statistic, inexact, statistics_op

Axis = int | Sequence[int] | None
Fractions = ArrayLike | Sequence[ArrayLike]

_HALF = np.float64(0.5)


class _Options(NamedTuple):
    axes: tuple[int, ...]
    method: int
    ignore_nan: bool
    q_divisor: int


def _call(a: jax.Array, q: jax.Array, options: _Options, with_neighbors: bool) -> Sequence[Any]:
    """Each result has a's dimensions, with extent 1 where reduced, and then one for q."""
    return statistics_op(
        a,
        jax.lax.expand_dims(q, range(a.ndim)),
        statistic=Statistic.QUANTILE,
        with_neighbors=with_neighbors,
        **options._asdict(),
    )


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def _values(a: jax.Array, q: jax.Array, options: _Options) -> jax.Array:
    values: jax.Array = _call(a, q, options, with_neighbors=False)[0]
    return values


@_values.defjvp
def _values_jvp(options: _Options, primals: Any, tangents: Any) -> tuple[jax.Array, Any]:
    (a, q), (a_tangent, q_tangent) = primals, tangents
    values, lower, upper, weight, slope = _call(a, q, options, with_neighbors=True)
    if not jnp.issubdtype(values.dtype, jnp.floating):
        return values, jax.custom_derivatives.zero_from_primal(values)
    axes = tuple(axis - 1 for axis in options.axes)

    def shares(neighbor: jax.Array) -> jax.Array:
        # As bits, since XLA may flush subnormals. The two zeros tie.
        own, other = (each.view(f"u{a.dtype.itemsize}") for each in (a[..., None], neighbor))
        ties = ((own == other) | ((own | other) << 1 == 0)).astype(weight.dtype)
        return ties / jnp.maximum(ties.sum(axes, keepdims=True), 1)

    tangent = jnp.zeros_like(weight)
    if a_tangent.dtype != jax.dtypes.float0:
        pull = (1 - weight) * shares(lower) + weight * shares(upper)
        # An element with no share must not pass on a NaN tangent.
        tangent += (pull * jnp.where(pull != 0, a_tangent[..., None], 0)).sum(axes, keepdims=True)
    if q_tangent.dtype != jax.dtypes.float0:
        tangent += slope * q_tangent.astype(slope.dtype)
    return values, tangent.astype(values.dtype)


@functools.partial(jax.jit, static_argnums=(2, 3, 4))
def _arranged(a: jax.Array, q: jax.Array, options: _Options, scalar: bool, keep: bool) -> jax.Array:
    values = jnp.moveaxis(_values(a, q, options), -1, 0)
    return values.squeeze((0,) * scalar + (() if keep else options.axes))


def _quantile(
    a: Any, q: Any, axis: Axis, method: str, keepdims: bool, ignore_nan: bool, top: int = 1
) -> jax.Array:
    a, q = as_array("a", a), as_floats("q", q)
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
