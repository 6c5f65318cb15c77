"""SciPy's median, rank and percentile filters."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    FLOAT_DTYPES,
    WITH_BOOL,
    as_axes,
    as_axis_tuple,
    as_flag,
    as_integer,
    saturated,
)
from jax_gpuops._core.boundary import as_fill, as_mode
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import read, unmasked
from jax_gpuops._core.scalars import as_floats
from jax_gpuops._core.signature import Result
from jax_gpuops._ops.filter.ties import filtered_tangent
from jax_gpuops._ops.filter.windows import window_op
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays

_LARGEST_WINDOW = _native.constants["largest_window"]
# The percentiles of the lower and the upper middle element, in a window of any size.
_MIDDLES = 50 - 1 / _LARGEST_WINDOW, 50.0


def _workspace_bytes(call: Call) -> Any:
    """For tiles that a GPU's shared memory may not hold. Each has two arrays of keys."""
    constants, area = _native.constants, math.prod(call["sizes"])
    if area <= constants["largest_shared_window"]:
        return 0
    tiles = jax.core.min_dim(constants["workspace_tiles"], math.prod(call.loop) // 1024 + 1)
    return tiles * constants["tile_to_window"] * area * 2 * max(call["T"].itemsize, 4)


# A negative rank stands for the percentile's.
_filter = window_op(
    "rank_filter",
    [],
    Result("filtered", "T"),
    {"rank": int, "percentile": float, "ignore_nan": bool, "averages": bool},
    with_halos=["input"],
    workspace=_workspace_bytes,
)


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    results = _filter(**primals, **parameters)
    window = {name: parameters[name] for name in ("axes", "sizes", "mode", "split_lengths")}
    if not parameters["averages"]:
        return results, {"filtered": filtered_tangent(primals, tangents, **results, **window)}
    middles = (parameters | {"percentile": own, "averages": False} for own in _MIDDLES)
    lower, upper = (
        filtered_tangent(primals, tangents, **_filter(**primals, **own), **window)
        for own in middles
    )
    return results, {"filtered": lower / 2 + upper / 2}


_filter.define_jvp(_jvp)


class _Window(NamedTuple):
    """The axes along which it is longer than 1, in order and counted from the end."""

    axes: tuple[int, ...]
    sizes: tuple[int, ...]


class _Choice(NamedTuple):
    rank: int = -1
    percentile: float = 50.0
    ignore_nan: bool = False
    # Whether the median of an even count is the mean of the two middle elements.
    averages: bool = False


def _as_window(size: Any, axes: Any, ndim: int) -> _Window:
    rising = as_axes(axes, ndim, "axes")
    given = rising if axes is None else as_axis_tuple(axes)
    is_sequence = isinstance(size, Sequence) or getattr(size, "ndim", 0) == 1
    expected = "an integer or a sequence of integers"
    sizes = [as_integer("size", each, expected) for each in (size if is_sequence else [size])]
    if min(sizes, default=1) < 1:
        raise ValueError(f"size must be at least 1, not {size}")
    if is_sequence and len(sizes) != len(given):
        raise ValueError(f"size must have one number for each of {len(given)} axes, not {size}")
    sizes *= 1 if is_sequence else len(given)
    own_sizes = {axis % ndim - ndim: own for axis, own in zip(given, sizes, strict=True)}
    if [own_sizes[axis] for axis in rising] != sizes:
        raise ValueError(
            f"axes must be in rising order if their sizes differ, unlike {axes}: SciPy gives the "
            "sizes to the sorted axes, though its manual says otherwise"
        )
    longer = {axis: own for axis, own in zip(rising, sizes, strict=True) if own > 1}
    if len(longer) > 2:
        raise ValueError(
            f"a window may extend along one or two axes, not {len(longer)}; name them in axes, or "
            "give the others a size of 1"
        )
    if (area := math.prod(sizes)) > _LARGEST_WINDOW:
        side = math.isqrt(_LARGEST_WINDOW)
        raise ValueError(
            f"a window may have up to {_LARGEST_WINDOW} elements, such as {side} × {side}, but "
            f"size {size} has {area}"
        )
    return _Window(tuple(longer), tuple(longer.values()))


@dispatch.jit(2, 3, 4)
def _rank_filter(x: jax.Array, fill: jax.Array, window: _Window, mode: str, choice: _Choice) -> Any:
    if not window.axes:
        return x
    dtype = np.dtype(np.uint8) if x.dtype == np.bool_ else x.dtype
    return _filter(
        input=x.astype(dtype),
        fill=jax.lax.expand_dims(saturated(fill, x.dtype).astype(dtype), range(x.ndim)),
        mode=mode,
        split_lengths=[0] * len(window.axes),
        **window._asdict(),
        **choice._asdict(),
    )["filtered"].astype(x.dtype)


def _filtered(input: Any, size: Any, mode: Any, cval: Any, axes: Any, **choice: Any) -> jax.Array:
    data, mode = read("input", input, WITH_BOOL), as_mode(mode)
    x = unmasked("input", data)
    choice["averages"] = choice.get("averages", False) and x.dtype in FLOAT_DTYPES
    window = _as_window(size, axes, x.ndim)
    if "rank" in choice:
        rank, area = as_integer("rank", choice["rank"]), math.prod(window.sizes)
        if not -area <= rank < area:
            raise ValueError(f"rank {rank} is out of range for a window of {area} elements")
        choice["rank"] = rank % area
    fill = as_fill(cval, x.dtype, data.unit, is_used=mode == "constant")
    result: jax.Array = _rank_filter(x, fill, window, mode, _Choice(**choice))
    return result


def median_filter(
    input: ArrayLike,
    size: int | Sequence[int],
    *,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    axes: int | Sequence[int] | None = None,
    ignore_nan: bool = False,
) -> jax.Array:
    """`scipy.ndimage.median_filter`, along one or two axes. A sharded array exchanges only halos.

    Args:
      input: an array of any rank.
      size: the window's length, or one for each of `axes`. It may have up to 32,768 elements. Of an
        even number, the result is the upper middle one.
      mode: "reflect", "constant", "nearest", "mirror" or "wrap", with SciPy's meanings.
      cval: what lies beyond the edge in the constant mode.
      axes: those along which the window extends, or None for all.
      ignore_nan: whether a window of floats gives `numpy.nanmedian`, which is the mean of the two
        middle elements if their number is even. If not, NaN gives NaN.

    Returns:
      An array with input's shape, dtype and sharding. Elements that tie share its gradient equally.

    Example:
      >>> print(jax_gpuops.median_filter([1, 9, 2, 8, 3], 3))
      [1 2 8 3 3]
    """
    ignore_nan = as_flag("ignore_nan", ignore_nan)
    return _filtered(input, size, mode, cval, axes, ignore_nan=ignore_nan, averages=ignore_nan)


def rank_filter(
    input: ArrayLike,
    rank: int,
    size: int | Sequence[int],
    *,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    axes: int | Sequence[int] | None = None,
) -> jax.Array:
    """Like `median_filter`, for the element of this rank. 0 is the least, and -1 the greatest.

    Example:
      >>> print(jax_gpuops.rank_filter([1, 9, 2, 8, 3], -1, 2, mode="wrap"))
      [3 9 9 8 8]
    """
    return _filtered(input, size, mode, cval, axes, rank=rank)


def percentile_filter(
    input: ArrayLike,
    percentile: float,
    size: int | Sequence[int],
    *,
    mode: str = "reflect",
    cval: ArrayLike = 0.0,
    axes: int | Sequence[int] | None = None,
    ignore_nan: bool = False,
) -> jax.Array:
    """Like `median_filter`, for the rank `int(count * percentile / 100)`, or the greatest at 100.

    As in SciPy, a negative percentile counts from 100. The result is always an element.

    Example:
      >>> print(jax_gpuops.percentile_filter([1, np.nan, 2, 8, 3], 10, 3, ignore_nan=True))
      [1. 1. 2. 2. 3.]
    """
    known = as_floats("percentile", percentile, "percent")
    if isinstance(known, jax.Array) or known.shape:
        raise TypeError("percentile must be a scalar that is known while tracing")
    if not -100 <= known <= 100:
        raise ValueError(f"percentile must lie between -100 and 100, not {percentile}")
    percentile, ignore_nan = float(known + 100 * (known < 0)), as_flag("ignore_nan", ignore_nan)
    return _filtered(input, size, mode, cval, axes, percentile=percentile, ignore_nan=ignore_nan)
