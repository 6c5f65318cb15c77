"""Exact quantiles, with no sort and no gather."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_array, as_axes, as_choice, as_flag
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays
from jax_gpuops._core.scalars import Floats, as_floats, floats_operand, packed_floats
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.distributed import statistic_op
from jax_gpuops._ops.order.statistics import Axis, inexact, wide, workspace_bytes

Fractions = ArrayLike | Sequence[ArrayLike]

_METHODS = _native.choices["method"]
_INTERPOLATING = ("linear", "midpoint")
_HALF = np.float64(0.5)


class _Options(NamedTuple):
    axes: tuple[int, ...]
    method: str
    ignore_nan: bool
    q_divisor: float


def _value_dtype(call: Call) -> Any:
    return inexact(call["T"]) if call["method"] in _INTERPOLATING else call["T"]


def _for_derivatives(name: str, dtype: Any) -> Result:
    return Result(name, dtype, ("quantiles",), reduced=True, when="with_neighbors")


_SIGNATURE = Signature(
    [Operand("x", "T"), Operand("q", core=("quantiles", "q_words"))],
    [
        Result("values", _value_dtype, ("quantiles",), reduced=True),
        _for_derivatives("lower_bits", lambda call: f"u{call['T'].itemsize}"),
        _for_derivatives("upper_bits", lambda call: f"u{call['T'].itemsize}"),
        _for_derivatives("weight", wide),
        _for_derivatives("slope", wide),
        _for_derivatives("weight_slope", wide),
    ],
    {
        "axes": tuple,
        "method": _METHODS,
        "ignore_nan": bool,
        "q_divisor": float,
        "with_neighbors": bool,
    },
    workspace=workspace_bytes,
)


def _jvp(
    primals: Arrays, tangents: Arrays, *, with_neighbors: bool, **parameters: Any
) -> tuple[Arrays, Arrays]:
    """Near its arguments, a quantile is `(1 - weight) * lower + weight * upper`.

    The kernel also gives the bits of those two elements, the weight, and the slopes in q of the
    quantile and of the weight. All their tangents are made of these, so this serves every order.
    """
    results = _quantiles(**primals, with_neighbors=True, **parameters)
    values, weight, weight_slope = results["values"], results["weight"], results["weight_slope"]
    real, axes = weight.dtype, tuple(axis - 1 for axis in parameters["axes"])

    def shares(bits: jax.Array) -> jax.Array:
        # As bits, since XLA may flush subnormals. The two zeros tie.
        own = primals["x"][..., None].view(bits.dtype)
        ties = ((own == bits) | ((own | bits) << 1 == 0)) & ~jnp.isnan(values)
        return jnp.divide(ties.astype(real), jnp.maximum(ties.sum(axes, real, keepdims=True), 1))

    terms, pushed = [], {}
    if tangents["x"] is not None:
        lower, upper = shares(results["lower_bits"]), shares(results["upper_bits"])
        # An element with no share must not pass on a NaN tangent.
        moves = jnp.where(lower + upper > 0, tangents["x"][..., None].astype(real), 0)
        terms.append((((1 - weight) * lower + weight * upper) * moves).sum(axes, keepdims=True))
        pushed["slope"] = weight_slope * ((upper - lower) * moves).sum(axes, keepdims=True)
    if tangents["q"] is not None:
        q_tangent = tangents["q"].squeeze(-1).astype(real)
        terms.append(results["slope"] * q_tangent)
        pushed["weight"] = weight_slope * q_tangent
    return results, pushed | {"values": sum(terms[1:], terms[0]).astype(values.dtype)}


_quantiles = statistic_op("quantile", _SIGNATURE, searches=lambda call: call["quantiles"])
_quantiles.define_jvp(_jvp)


@dispatch.jit(2, 3, 4)
def _arranged(a: jax.Array, q: Floats, options: _Options, scalar: bool, keep: bool) -> jax.Array:
    results = _quantiles(
        x=a, q=floats_operand(q, a.ndim), with_neighbors=False, **options._asdict()
    )
    values = jnp.moveaxis(results["values"], -1, 0)
    return values.squeeze((0,) * scalar + (() if keep else options.axes))


def _quantile(
    a: Any, q: Any, axis: Axis, method: str, keepdims: bool, ignore_nan: bool, top: int = 1
) -> jax.Array:
    a, q = as_array("a", a), as_floats("q", q, "%" if top == 100 else None)
    axes = as_axes(axis, a.ndim)
    options = _Options(axes, as_choice("method", method, _METHODS), ignore_nan, top)
    if q.ndim > 1:
        raise ValueError(f"q must be a scalar or have one dimension, but has shape {q.shape}")
    if isinstance(q, np.ndarray) and not all(0 <= each <= top for each in q.ravel().tolist()):
        raise ValueError(f"q must lie between 0 and {top}, but is {q}")
    is_integer = inexact(a.dtype) != a.dtype and method not in _INTERPOLATING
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
