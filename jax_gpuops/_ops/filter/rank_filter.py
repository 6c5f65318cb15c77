"""SciPy's median, rank and percentile filters, and a local mad_std."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import FLOAT_DTYPES, WITH_BOOL, as_flag, as_integer, saturated
from jax_gpuops._core.boundary import as_fill
from jax_gpuops._core.inputs import as_data, with_rank
from jax_gpuops._core.scalars import as_known_float
from jax_gpuops._core.widths import has_x64
from jax_gpuops._ops.filter import masks
from jax_gpuops._ops.filter.arguments import as_window
from jax_gpuops._ops.filter.statistics import Choice
from jax_gpuops._ops.filter.windows import Window
from jax_gpuops._ops.order.statistics import median_dtype
from jax_gpuops._primitives import dispatch

Sizes = int | Sequence[int]


@dispatch.jit(3, 4, 5)
def _rank_filter(
    x: jax.Array, where: Any, fill: jax.Array, window: Window, choice: Choice, dtype: Any
) -> Any:
    own = np.dtype(np.uint8) if dtype == np.bool_ else dtype
    # The differences of long integers need all their bits.
    widens = x.dtype.kind in "iu" and x.dtype.itemsize == 4 and dtype == np.float32
    with jax.enable_x64(has_x64() or widens):
        x, fill = (a.astype(np.float64 if widens else own) for a in (x, saturated(fill, x.dtype)))
        return masks.of_any(x, with_rank(where, x.ndim), fill, window, choice).astype(dtype)


def _filtered(
    input: Any, where: Any, cval: Any, *shape: Any, statistic: str = "element", **options: Any
) -> jax.Array:
    """`shape` has the arguments of `as_window`."""
    x, where, unit = as_data("input", input, where, WITH_BOOL)
    window, is_float = as_window(x.ndim, *shape), x.dtype in FLOAT_DTYPES
    if "rank" in options:
        rank, taps = as_integer("rank", options["rank"]), window.taps
        if not -taps <= rank < taps:
            raise ValueError(f"rank {rank} is out of range for a window of {taps} elements")
        # Where elements are left out, it keeps its share of the way from the least to the greatest.
        options = {"rank": rank % taps, "percentile": 100 * (rank % taps) / max(taps - 1, 1)}
    choice = Choice("element" if statistic == "quantile" and not is_float else statistic, **options)
    is_used = window.has_fill or (where is not None and not is_float)
    fill = as_fill(cval, x.dtype, unit, is_used)
    dtype = median_dtype(x) if statistic == "mad_std" else np.dtype(x.dtype)
    result: jax.Array = _rank_filter(x, where, fill, window, choice, dtype)
    return result


def median_filter(
    input: ArrayLike,
    size: Sizes | None = None,
    footprint: ArrayLike | None = None,
    *,
    mode: str | Sequence[str] = "reflect",
    cval: ArrayLike = 0.0,
    origin: Sizes = 0,
    axes: Sizes | None = None,
    where: ArrayLike | None = None,
    ignore_nan: bool = False,
) -> jax.Array:
    """`scipy.ndimage.median_filter`, along up to three axes. Shards exchange only halos.

    Args:
      input: an array of any rank. It may be a masked array.
      size: the window's length, or one for each of `axes`. It may span up to 32,768 elements. Of an
        even number, the result is the upper middle one.
      footprint: in place of a size, an array that is not 0 for the elements of the window. It is
        known while tracing.
      mode: "reflect", "constant", "nearest", "mirror" or "wrap", with SciPy's meanings, or one for
        each of `axes`.
      cval: what lies beyond the edge in the constant mode.
      origin: how far the window is moved towards lower indices, or one for each of `axes`.
      axes: those along which the window extends, or None for all.
      where: bools or integers that broadcast to input, and are true for the elements that count. A
        window with none gives NaN, or among integers `cval`.
      ignore_nan: whether a window of floats gives `numpy.nanmedian`, which is the mean of the two
        middle elements if their number is even. If not, NaN gives NaN.

    Returns:
      An array with input's shape, dtype and sharding. Elements that tie share its gradient equally.

    Example:
      >>> print(jax_gpuops.median_filter([1, 9, 2, 8, 3], 3))
      [1 2 8 3 3]
    """
    averaging: dict[str, Any] = {"statistic": "quantile", "ignore_nan": True}
    options = averaging if as_flag("ignore_nan", ignore_nan) else {}
    return _filtered(input, where, cval, size, footprint, origin, mode, axes, **options)


def rank_filter(
    input: ArrayLike,
    rank: int,
    size: Sizes | None = None,
    footprint: ArrayLike | None = None,
    *,
    mode: str | Sequence[str] = "reflect",
    cval: ArrayLike = 0.0,
    origin: Sizes = 0,
    axes: Sizes | None = None,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Like `median_filter`, for the element of this rank. 0 is the least, and -1 the greatest.

    Where elements are left out, rank r of n stands for the percentile 100 r / (n - 1).

    Example:
      >>> print(jax_gpuops.rank_filter([1, 9, 2, 8, 3], -1, 2, mode="wrap"))
      [3 9 9 8 8]
    """
    return _filtered(input, where, cval, size, footprint, origin, mode, axes, rank=rank)


def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: Sizes | None = None,
    footprint: ArrayLike | None = None,
    *,
    mode: str | Sequence[str] = "reflect",
    cval: ArrayLike = 0.0,
    origin: Sizes = 0,
    axes: Sizes | None = None,
    where: ArrayLike | None = None,
    ignore_nan: bool = False,
) -> jax.Array:
    """Like `median_filter`, for the rank `int(count * percentile / 100)`, or the greatest at 100.

    As in SciPy, a negative percentile counts from 100. The result is always an element.

    Example:
      >>> print(jax_gpuops.percentile_filter([1, np.nan, 2, 8, 3], 10, 3, ignore_nan=True))
      [1. 1. 2. 2. 3.]
    """
    known = as_known_float("percentile", percentile, "percent")
    if not -100 <= known <= 100:
        raise ValueError(f"percentile must lie between -100 and 100, not {percentile}")
    percentile, ignore_nan = known + 100 * (known < 0), as_flag("ignore_nan", ignore_nan)
    return _filtered(
        input,
        where,
        cval,
        size,
        footprint,
        origin,
        mode,
        axes,
        percentile=percentile,
        ignore_nan=ignore_nan,
    )


def mad_filter(
    input: ArrayLike,
    size: Sizes | None = None,
    footprint: ArrayLike | None = None,
    *,
    mode: str | Sequence[str] = "reflect",
    cval: ArrayLike = 0.0,
    origin: Sizes = 0,
    axes: Sizes | None = None,
    where: ArrayLike | None = None,
    ignore_nan: bool = False,
) -> jax.Array:
    """Like `median_filter`, for the `mad_std` of each window: a robust local noise level.

    Returns:
      An array with input's shape and sharding, and the dtype of `median(input)`.

    Example:
      >>> print(jax_gpuops.mad_filter(np.float32([1, 2, 500, 4, 5]), 5, mode="wrap")[2])
      2.9652045
    """
    options: dict[str, Any] = {
        "statistic": "mad_std",
        "ignore_nan": as_flag("ignore_nan", ignore_nan),
    }
    return _filtered(input, where, cval, size, footprint, origin, mode, axes, **options)
