"""Reads the bins along one axis from the arguments, as NumPy would."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    Array,
    as_integer,
    wide_float,
)
from jax_gpuops._core.inputs import as_array
from jax_gpuops._core.isolation import are_known
from jax_gpuops._core.scalars import as_floats, packed_floats, type_word
from jax_gpuops._core.widths import can_widen, is_wide

MOST_BINS = _native.constants["most_bins"]


class _EvenBins(NamedTuple):
    """NumPy spaces the edges in one dtype, and rounds them to another. `dtype` is the result's."""

    spacing_type: int
    edge_type: int
    dtype: Any


_NO_EDGES = _EvenBins(0, 0, np.dtype(np.float32))


class Bins(NamedTuple):
    """What is static of them. Their *values* are the edges, the packed range, or None."""

    size: Any
    types: _EvenBins = _NO_EDGES
    are_given: bool = False
    are_checked: bool = True


def as_bin_count(name: str, value: Any, least: int, expected: str = "an integer") -> Any:
    if jax.export.is_symbolic_dim(value):
        return value
    count = as_integer(name, value, expected)
    if not least <= count <= MOST_BINS:
        raise ValueError(f"{name} must lie between {least} and {MOST_BINS}, but is {count}")
    return count


def _as_range(value: Any, unit: Any) -> Array:
    ends = as_floats("range", value, unit)
    if ends.shape != (2,):
        raise ValueError(f"range must be a lower and an upper end, but has shape {ends.shape}")
    if isinstance(ends, np.ndarray) and ends[0] > ends[1]:
        raise ValueError(f"range must not start above its end, but is {ends}")
    return ends


def _even_bins(a: Array, range: Any, beside: Any) -> _EvenBins:
    """Asks NumPy, with ends of the same types. A Python number has none, even under `jit`."""

    def stand_in(end: Any) -> Any:
        if type(end) in (int, float):
            return end if abs(end) < 2**53 else 0.0
        zero = as_array("range", end).dtype.type(0)
        return zero.item() if getattr(end, "weak_type", False) else zero

    given = range if isinstance(range, list | tuple) else [range] * 2
    ends = [(beside or a.dtype).type(0)] * 2 if range is None else [*map(stand_in, given)]
    # NumPy moves equal ends apart by halves.
    if all(type(end) is int for end in given) and given[0] == given[1]:
        ends = [0.0, 0.0]
    # It cannot promote every pair of the narrow floats that JAX adds.
    try:
        spacing = np.linspace(ends[0], ends[1], 2).dtype
        edge = spacing if beside else np.result_type(*ends, np.empty(1, a.dtype))
    except TypeError:
        spacing, edge = np.dtype(np.float64), wide_float(a.dtype)
    if edge.kind in "iu":
        edge = np.dtype(np.float64)
    is_kept = is_wide(edge) and (can_widen(a) or any(map(is_wide, ends)))
    return _EvenBins(type_word(spacing), type_word(edge), edge if is_kept else np.dtype(np.float32))


def _check_finite(ends: Array, types: _EvenBins) -> None:
    if isinstance(ends, np.ndarray) and not (abs(ends) <= float(np.finfo(types.dtype).max)).all():
        raise ValueError(f"range must be finite in {types.dtype}, but is {ends}")


def _as_edges(value: Any, unit: Any) -> tuple[Array, bool]:
    """Also returns whether they are known, and so have been checked."""
    edges = as_array("bins", value, units=[unit])
    is_known = are_known(edges)
    if edges.ndim != 1 or edges.shape[0] in (0, 1):
        raise ValueError(
            f"bins must be a count, or at least two edges, but has shape {edges.shape}"
        )
    as_bin_count("the number of bins", edges.shape[0] - 1, 1)
    if is_known and not ((known := jax.device_get(edges))[:-1] <= known[1:]).all():
        raise ValueError(f"bins must be edges in rising order, with no NaN, but is {known}")
    return edges, is_known


def is_list(value: Any) -> bool:
    return bool(getattr(value, "shape", ())) or (
        isinstance(value, Sequence) and not isinstance(value, str)
    )


def as_bins(a: Array, unit: Any, bins: Any, range: Any, beside: Any = None) -> tuple[Any, Bins]:
    """`beside` is the dtype of all axes together, for `histogramdd`."""
    ends = None if range is None else _as_range(range, unit)
    if is_list(bins):
        edges, is_checked = _as_edges(bins, unit)
        return edges, Bins(edges.shape[0] - 1, _NO_EDGES, True, is_checked)
    count = as_bin_count("bins", bins, 1, "an integer or an array of edges")
    types = _even_bins(a, range, beside)
    if ends is None:
        return None, Bins(count, types)
    _check_finite(ends, types)
    return packed_floats(ends), Bins(count, types)
