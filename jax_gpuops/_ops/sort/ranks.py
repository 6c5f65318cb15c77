"""The rank of each element."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import FLOAT_DTYPES, WITH_BOOL, as_choice, unsigned
from jax_gpuops._core.inputs import as_array
from jax_gpuops._core.isolation import are_known, evaluate_now
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import can_widen, has_x64
from jax_gpuops._ops.order.keys import is_nan
from jax_gpuops._ops.sort.flat import without_axes
from jax_gpuops._ops.sort.line import Rows, op_on_rows
from jax_gpuops._ops.sort.sort import as_numbers, sorted_axes
from jax_gpuops._ops.sort.streaks import Streaks
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays

_METHODS = ["average", "min", "max", "dense", "ordinal"]
# A float32 holds every whole number up to this.
_EXACT = 2**24


def _of_sorted(rows: Rows, x: jax.Array, method: str, dtype: Any) -> jax.Array:
    streaks = Streaks(rows, x)
    if method == "average":
        # As unsigned integers, the two cannot overflow.
        start, end = (
            own.astype(unsigned(rows.dtype)) for own in (streaks.starts(), streaks.ends())
        )
        return (start + end + 1).astype(dtype) / 2
    if method == "max":
        return streaks.ends().astype(dtype)
    below = {"min": streaks.starts, "dense": streaks.numbers, "ordinal": rows.positions}[method]()
    return jnp.broadcast_to(below + 1, x.shape).astype(dtype)


def _in_rows(
    rows: Rows, x: Any, axes: Any, flat: bool, method: str, ignore_nan: bool, dtype: Any
) -> Arrays:
    x = rows.of(x)
    if 0 in x.shape:
        ranks = jnp.zeros(x.shape, dtype)
    else:
        x, returned = rows.sort_and_return(x)
        ranks, lacks = _of_sorted(rows, x, method, dtype), is_nan(rows.padded(x, 0))
        if x.dtype in FLOAT_DTYPES and not ignore_nan:
            # The last element tells, unless it may be padding.
            last = lacks.any(-1, keepdims=True) if rows.has_padding else lacks[..., -1:]
            lacks = rows.sum(last.astype(np.int32)) > 0
        ranks = returned(jnp.where(lacks, np.nan, ranks))
    return {"ranks": rows.as_result(ranks) if flat else rows.restored(ranks)}


_ranks = op_on_rows(
    "rankdata",
    Signature(
        [Operand("x", "T")],
        [Result("ranks", "dtype", flat="flat")],
        {"axes": tuple, "flat": bool, "method": _METHODS, "ignore_nan": bool, "dtype": np.dtype},
    ),
    _in_rows,
)
_ranks.define_constant()


@dispatch.jit(1, 2, 3, 4)
def _ranked(x: jax.Array, axes: Any, method: str, ignore_nan: bool, dtype: Any) -> jax.Array:
    options = {"flat": len(axes) > 1, "method": method, "ignore_nan": ignore_nan, "dtype": dtype}
    ranks = _ranks(x=jnp.atleast_1d(as_numbers(x)), axes=axes, **options)["ranks"]
    return without_axes(ranks, x, axes)


def _has_nan(a: Any) -> Any:
    return (a != a).any()


def rankdata(
    a: ArrayLike, method: str = "average", *, axis: int | None = None, nan_policy: str = "propagate"
) -> jax.Array:
    """`scipy.stats.rankdata`: each element's place in the sorted order, from 1.

    Args:
      a: an array of floats, integers or bools, with any shape and sharding.
      method: what ties get: the "average" of their places, the "min" or the "max". With "dense",
        the next element's is one more. With "ordinal", they keep their order.
      axis: the dimension to rank along. None ranks the flattened array.
      nan_policy: with "propagate", a NaN makes its whole slice NaN, and with "omit" only itself.
        "raise" needs an array that is not traced.

    Returns:
      Floats: float64 with x64 on, or for a NumPy array whose ranks need it. Otherwise, float32
      rounds averages beyond 2^23, and the other methods raise beyond 2^24.

    Example:
      >>> print(jax_gpuops.rankdata([7, 3, 7, 1]))
      [3.5 2.  3.5 1. ]
    """
    a, method = as_array("a", a, WITH_BOOL), as_choice("method", method, _METHODS)
    policy = as_choice("nan_policy", nan_policy, ("propagate", "omit", "raise"))
    if policy == "raise" and not are_known(a):
        raise TypeError("nan_policy='raise' needs an array that is not traced")
    if policy == "raise" and evaluate_now(_has_nan, a):
        raise ValueError("a has a NaN")
    axes = sorted_axes(a, axis)
    length = math.prod(a.shape[own] for own in axes if a.ndim)
    is_long = isinstance(length, int) and length > _EXACT // (1 + (method == "average"))
    if is_long and method != "average" and not can_widen(a):
        raise ValueError(
            f"float32 cannot tell the ranks of {length} elements apart; turn on jax_enable_x64"
        )
    dtype = np.dtype(np.float64 if has_x64() or (is_long and can_widen(a)) else np.float32)
    ranks: jax.Array = _ranked(a, axes, method, policy == "omit", dtype)
    return ranks
