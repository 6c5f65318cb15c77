"""Reads SciPy's ways to describe a window."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import as_integer
from jax_gpuops._core.boundary import MODES, as_mode
from jax_gpuops._core.images import MOST_AXES, as_given_axes, as_pattern
from jax_gpuops._ops.filter.windows import Window

LARGEST_WINDOW = int(_native.constants["largest_window"])


def _for_each_axis(name: str, value: Any, count: int, read: Callable[[Any], Any]) -> list[Any]:
    is_sequence = isinstance(value, Sequence) or getattr(value, "ndim", 0) == 1
    if isinstance(value, str) or not is_sequence:
        return [read(value)] * count
    if len(value) != count:
        raise ValueError(f"{name} must have one value for each of {count} axes, not {value}")
    return list(map(read, value))


def _integers(name: str, value: Any, count: int) -> list[int]:
    expected = "an integer or a sequence of integers"
    return _for_each_axis(name, value, count, lambda own: as_integer(name, own, expected))


def _as_footprint(size: Any, footprint: Any, count: int) -> Any:
    if (size is None) == (footprint is None):
        raise TypeError("give either a size or a footprint")
    if footprint is None:
        shape = tuple(_integers("size", size, count))
        if min(shape, default=1) < 1:
            raise ValueError(f"size must be at least 1, not {size}")
    else:
        shape = (footprint := as_pattern("footprint", footprint)).shape
        if len(shape) != count or not footprint.any():
            raise ValueError(
                f"footprint must have a dimension for each of {count} axes and an element that is "
                f"not 0, but has shape {shape} and {footprint.sum()} of those"
            )
    if (cells := math.prod(shape)) > LARGEST_WINDOW:
        raise ValueError(
            f"a window may span up to {LARGEST_WINDOW} elements, such as 181 × 181 or 32³, "
            f"but {shape} has {cells}. Along one axis, rolling_quantile takes any length."
        )
    return np.ones(shape, bool) if footprint is None else footprint


def as_window(rank: int, size: Any, footprint: Any, origin: Any, mode: Any, axes: Any) -> Window:
    """It leaves out the axes along which the window has one element."""
    given = as_given_axes(axes, rank)
    taps, order = _as_footprint(size, footprint, len(given)), np.argsort(given)
    if not np.array_equal(taps, taps.transpose(order)):
        raise ValueError(
            f"axes must be in rising order if the window differs along them, unlike {axes}: SciPy "
            "gives its sides to the sorted axes, though its manual says otherwise"
        )
    origins = _integers("origin", origin, len(given))
    befores = [side // 2 + own for side, own in zip(taps.shape, origins, strict=True)]
    if not all(0 <= before < side for before, side in zip(befores, taps.shape, strict=True)):
        raise ValueError(
            f"origin must lie from -(size // 2) to (size - 1) // 2, unlike {origin} in a window of "
            f"{taps.shape}"
        )
    modes = [MODES.index(own) for own in _for_each_axis("mode", mode, len(given), as_mode)]
    if len(longer := [i for i in order if taps.shape[i] > 1]) > MOST_AXES:
        raise ValueError(
            f"a window may extend along up to {MOST_AXES} axes, not {len(longer)}; name them in "
            "axes, or give the others a size of 1"
        )
    digits = "" if taps.all() else (taps.astype(np.uint8) + ord("0")).tobytes().decode()
    axes, sizes, starts, kinds = (
        tuple(own[i] for i in longer) for own in (given, taps.shape, befores, modes)
    )
    return Window(axes, sizes, starts, kinds, digits)
