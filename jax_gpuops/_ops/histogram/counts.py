"""How many elements lie in each bin?"""

from collections.abc import Sequence
from typing import Any

import jax
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import (
    WHOLE_DTYPES,
    as_flag,
    check_known,
)
from jax_gpuops._core.inputs import as_data
from jax_gpuops._core.isolation import evaluate_now
from jax_gpuops._ops.histogram import ops
from jax_gpuops._ops.histogram.bins import Bins, as_bin_count, as_bins
from jax_gpuops._ops.histogram.weights import as_density, as_weights, totals
from jax_gpuops._primitives import dispatch


@dispatch.jit(4, 5, 6, 7)
def _histogram(
    a: jax.Array,
    where: Any,
    weights: Any,
    values: Any,
    bins: Bins,
    absolute: bool,
    density: bool,
    dtype: Any,
) -> Any:
    found, edges = ops.binned(a, where, values, bins, absolute, dtype if weights is None else None)
    if weights is not None:
        found = totals(found, where, weights, bins.size, dtype)
    return as_density(found, [edges]) if density else found, edges


_bincount = dispatch.jit(3, 4)(totals)


def histogram(
    a: ArrayLike,
    bins: ArrayLike | Sequence[ArrayLike] = 10,
    range: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    weights: ArrayLike | None = None,
    density: bool = False,
    where: ArrayLike | None = None,
    absolute: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """`numpy.histogram`, with its bins. It compares each element exactly with the edges.

    A bin holds its lower edge, and the last one its upper edge too. NaN is not counted. A gradient
    flows to the weights alone.

    Args:
      a: an array of floats or integers, with any shape and sharding. It may be a masked array.
      bins: the number of equal bins, up to 2^30, or their edges in rising order.
      range: the first and last edge of equal bins, by default the least and greatest finite
        element. It may be traced. If a traced range or edges are invalid, all counts are 0.
      weights: they broadcast to a, and are added up as by `segment_sum`.
      density: whether to divide by the total and by each bin's width.
      where: bools or integers that broadcast to a, and are true for the elements that count.
      absolute: whether to count `abs(a)`.

    Returns:
      The counts in JAX's default integer type, or the sums in that of the weights, and the edges.

    Example:
      >>> print(*jax_gpuops.histogram([0, 1, 2, 2, 4], bins=2))
      [2 3] [0. 2. 4.]
    """
    a, where, unit = as_data("a", a, where)
    values, own = as_bins(a, unit, bins, range)
    weights, where, dtype = as_weights(
        weights, "a", a, where, density := as_flag("density", density)
    )
    options = as_flag("absolute", absolute), density, dtype
    counts, edges = _histogram(a, where, weights, values, own, *options)
    return counts, edges


def _least_and_greatest(x: Any) -> tuple[Any, Any]:
    return x.min(), x.max()


def bincount(
    x: ArrayLike, weights: ArrayLike | None = None, *, length: int | None = None
) -> jax.Array:
    """Counts how often each integer from 0 to `length - 1` occurs.

    Args:
      x: an array of integers or bools, with any shape and sharding. It may be a masked array.
      weights: they broadcast to x, and are added up as by `segment_sum`.
      length: up to 2^30. Values outside the range are ignored. If x is not traced, it defaults to
        one more than the largest element, and a negative one raises.

    Returns:
      The counts in JAX's default integer type, or the sums in that of the weights.

    Example:
      >>> print(jax_gpuops.bincount([0, 2, 2]))
      [1 0 2]
    """
    (x, where, _), name = as_data("x", x, dtypes=WHOLE_DTYPES), "length"
    if length is None:
        name, length = "one more than x's largest element", 0
        if 0 not in (counted := x if where is None else x[where]).shape:
            check_known("length", counted)
            least, greatest = map(int, evaluate_now(_least_and_greatest, counted))
            if least < 0:
                raise ValueError(
                    f"x must not be negative, but holds {least}; give a length to ignore that"
                )
            length = greatest + 1
    weights, where, dtype = as_weights(weights, "x", x, where)
    counts: jax.Array = _bincount(x, where, weights, as_bin_count(name, length, 0), dtype)
    return counts
