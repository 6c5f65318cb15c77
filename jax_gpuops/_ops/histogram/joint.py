"""Histograms of several variables."""

import builtins
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import as_flag, wide_float
from jax_gpuops._core.inputs import Data, as_flags, both, read
from jax_gpuops._ops.histogram import ops
from jax_gpuops._ops.histogram.bins import MOST_BINS, Bins, as_bins, is_list
from jax_gpuops._ops.histogram.weights import as_density, as_weights, totals
from jax_gpuops._primitives import dispatch


@dispatch.jit(4, 5, 6)
def _joint(
    variables: Any,
    where: Any,
    weights: Any,
    values: Any,
    bins: Sequence[Bins],
    density: bool,
    dtype: Any,
) -> Any:
    found = [
        ops.binned(a, where, given, own, False)
        for a, given, own in zip(variables, values, bins, strict=True)
    ]
    shape = [own.size for own in bins]
    flat: Any = np.uint32(0)
    inside = np.True_
    for (numbers, _), size in zip(found, shape, strict=True):
        numbers, end = numbers.astype(np.uint32), jnp.asarray(size, np.uint32)
        flat, inside = flat * end + numbers, inside & (numbers < end)
    flat = jnp.where(inside, flat, np.uint32(MOST_BINS))
    counts = totals(flat, where, weights, math.prod(shape), dtype).reshape(shape)
    edges = [own for _, own in found]
    return as_density(counts, edges) if density else counts, edges


def _for_each(name: str, value: Any, count: int) -> Sequence[Any]:
    if not is_list(value):
        return [value] * count
    if len(value) != count:
        raise ValueError(
            f"{name} must have an entry for each of {count} variables, not {len(value)}"
        )
    return list(value)


def _histogram(
    variables: Sequence[Data], bins: Any, range: Any, density: Any, weights: Any, where: Any
) -> tuple[jax.Array, list[jax.Array]]:
    arrays, owner = [each.array for each in variables], "each variable"
    if len(shapes := {each.shape for each in arrays}) != 1:
        raise ValueError(
            f"there must be variables, all of one shape, but there are {sorted(shapes)}"
        )
    where = None if where is None else as_flags("where", where, owner, arrays[0])
    for each in variables:
        where = where if each.where is None else both(where, each.where)
    try:
        common = np.result_type(*(each.dtype for each in arrays))
    except TypeError:
        common = wide_float(*(each.dtype for each in arrays))
    given = (_for_each(*pair, len(arrays)) for pair in (("bins", bins), ("range", range)))
    pairs = [
        as_bins(a.array, a.unit, b, r, common) for a, b, r in zip(variables, *given, strict=True)
    ]
    values, own = zip(*pairs, strict=True)
    if isinstance(size := math.prod(each.size for each in own), int) and size > MOST_BINS:
        raise ValueError(f"there must be at most {MOST_BINS} bins in all, but there are {size}")
    density = as_flag("density", density)
    weights, where, dtype = as_weights(weights, owner, arrays[0], where, density)
    counts, edges = _joint(arrays, where, weights, values, own, density, dtype)
    return counts, edges


def histogramdd(
    sample: ArrayLike | Sequence[ArrayLike],
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: ArrayLike | None = None,
    *,
    where: ArrayLike | None = None,
) -> tuple[jax.Array, list[jax.Array]]:
    """`numpy.histogramdd`. Along each axis it bins as `histogram` does.

    Args:
      sample: an array with a column for each variable, or a list of arrays of any one shape.
      bins: a number of equal bins, or for each variable a number or the edges.
      range: for each variable None, or the ends of its equal bins.
      density: whether to divide by the total and by each bin's volume.
      weights: they broadcast to a variable, and are added up as by `segment_sum`.
      where: bools or integers that broadcast to a variable, and are true for the points that count.

    Returns:
      The counts in JAX's default integer type, or the sums in that of the weights, and the edges.

    Example:
      >>> print(jax_gpuops.histogramdd(np.float32([[0, 0], [1, 4], [1, 3]]), bins=2)[0].tolist())
      [[1, 0], [0, 2]]
    """
    if isinstance(sample, list | tuple) and any(map(is_list, sample)):
        variables = [read("sample", each) for each in sample]
    elif (data := read("sample", sample)).array.ndim > 2:
        raise ValueError(
            f"sample must have a column for each variable, not shape {data.array.shape}"
        )
    elif data.array.ndim < 2:
        variables = [data]
    else:
        known: Any = None if data.where is None else data.where.all(1)
        columns = builtins.range(data.array.shape[1])
        variables = [Data(data.array[:, i], known, data.unit) for i in columns]
    return _histogram(variables, bins, range, density, weights, where)


def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: Any = 10,
    range: Any = None,
    density: bool = False,
    weights: ArrayLike | None = None,
    *,
    where: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """`numpy.histogram2d`: `histogramdd` of x and y. One array of edges serves both.

    Example:
      >>> print(jax_gpuops.histogram2d([0, 1, 1], [0, 4, 3], bins=2)[0].tolist())
      [[1, 0], [0, 2]]
    """
    bins = [bins, bins] if is_list(bins) and len(bins) > 2 else bins
    counts, edges = _histogram([read("x", x), read("y", y)], bins, range, density, weights, where)
    return counts, edges[0], edges[1]
