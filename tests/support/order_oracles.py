"""What the order statistics must return, from a sort. NumPy's own are wrong at the edges."""

import functools
import math
from fractions import Fraction

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

MAD_TO_STD = 1.482602218505602


def as_slices(a, axis, keepdims=False):
    """One row per slice, the shape of one number per slice, and a function that undoes the rows."""
    axes = normalize_axis_tuple(range(a.ndim) if axis is None else axis, a.ndim)
    last = range(a.ndim - len(axes), a.ndim)
    moved = np.moveaxis(a, axes, last)
    kept = moved.shape[: last.start]
    rows = moved.reshape(math.prod(kept), math.prod(moved.shape[last.start :]))
    shape = tuple(1 if i in axes else n for i, n in enumerate(a.shape)) if keepdims else kept
    return rows, shape, lambda mask: np.moveaxis(mask.reshape(moved.shape), last, axes)


def _included(a, axis, where):
    """For each slice, the elements that count."""
    rows, flags = (as_slices(np.broadcast_to(own, a.shape), axis)[0] for own in (a, where))
    return [row[own] for row, own in zip(rows, flags, strict=True)]


def magnitudes(a):
    """NumPy's `abs` leaves the most negative integer as it is, which as unsigned is right."""
    return np.asarray(abs(a)).view(f"u{a.itemsize}") if a.dtype.kind == "i" else np.asarray(abs(a))


def _needs_float64(dtype):
    """As with x64 on, or on the host."""
    return dtype.itemsize == 8 or (dtype.itemsize == 4 and dtype.kind in "iu")


def _inexact(dtype):
    is_kept = dtype.kind not in "iu" and dtype.itemsize > 1
    return dtype if is_kept else np.dtype("f8" if _needs_float64(dtype) else "f4")


def _rounded(values, dtype):
    """NumPy would round to bfloat16 twice, so this goes through float32 rounded to odd."""
    if dtype.kind != "V":
        return values.astype(dtype)
    single = values.astype(np.float32)
    is_even = (single.view(np.uint32) & 1 == 0) & (single != values) & np.isfinite(values)
    toward = np.where(values > single, np.float32(np.inf), np.float32(-np.inf))
    return np.where(is_even, np.nextafter(single, toward), single).astype(dtype)


def _between(a, b, weight):
    a, b = float(a), float(b)
    if weight == 0 or a == b:
        return a
    if math.isinf(a) or math.isinf(b):
        return a + b
    if weight == 0.5:
        return float((Fraction(a) + Fraction(b)) / 2)
    if math.isinf(b - a):
        return a * (1 - weight) + b * weight
    return a + (b - a) * weight if weight < 0.5 else b - (b - a) * (1 - weight)


def _sorted_numbers(row, ignore_nan):
    if row.dtype.kind in "iu":
        return np.sort(row)
    row = row.astype(np.float64)
    numbers = np.sort(row[row == row])
    return numbers if ignore_nan or len(numbers) == len(row) else numbers[:0]


def _of_sorted(numbers, q, method="linear"):
    if not len(numbers):
        return math.nan
    position = q * (len(numbers) - 1)
    below, above = numbers[math.floor(position)], numbers[math.ceil(position)]
    if method in ("linear", "midpoint"):
        return _between(below, above, position % 1 if method == "linear" else 0.5)
    return {"lower": below, "higher": above, "nearest": numbers[round(position)]}[method]


def as_meant(value):
    """A float32 stands for the decimal of six digits that rounds to it, if there is one."""
    value = np.asarray(value)
    exact = value.astype(np.float64)
    decimals = np.reshape([float(f"{each:.6g}") for each in exact.flat], value.shape)
    return np.where((value.dtype == np.float32) & (np.float32(decimals) == value), decimals, exact)


@np.errstate(all="ignore")
def quantile(
    a,
    q,
    axis=None,
    method="linear",
    keepdims=False,
    ignore_nan=False,
    divisor=1,
    where=True,
    absolute=False,
    weights=None,
):
    a, q = np.asarray(a), as_meant(q) / divisor
    if weights is not None and a.size:
        return np.quantile(a, q, axis, method=method, keepdims=keepdims, weights=weights * where)
    a, shape = magnitudes(a) if absolute else a, as_slices(a, axis, keepdims)[1]
    slices = [_sorted_numbers(row, ignore_nan) for row in _included(a, axis, where)]
    values = [[_of_sorted(row, each, method) for row in slices] for each in q.ravel().tolist()]
    if a.dtype.kind in "iu" and method not in ("linear", "midpoint"):
        values = [[0 if each is math.nan else each for each in own] for own in values]
        return np.array(values, a.dtype).reshape(q.shape + shape)
    dtype = _inexact(a.dtype) if method in ("linear", "midpoint") else a.dtype
    return _rounded(np.array(values, np.float64), dtype).reshape(q.shape + shape)


@np.errstate(all="ignore")
def joined(leaves):
    """In their own dtype if they share one, or else in float64."""
    arrays = [np.ravel(leaf) for leaf in leaves if np.size(leaf)]
    is_mixed = len({array.dtype for array in arrays}) != 1
    return np.concatenate(
        [np.zeros(0)] * is_mixed + [a.astype(float) if is_mixed else a for a in arrays]
    )


@np.errstate(all="ignore")
def tree_quantile(leaves, q, **options):
    values = quantile(joined(leaves), q, **options)
    dtypes = {leaf.dtype for leaf in leaves if leaf.size}
    is_wide = any(map(_needs_float64, dtypes))
    return values if len(dtypes) == 1 or is_wide else values.astype(np.float32)


nanquantile = functools.partial(quantile, ignore_nan=True)
percentile = functools.partial(quantile, divisor=100)
nanpercentile = functools.partial(nanquantile, divisor=100)


def median(a, axis=None, **options):
    return quantile(a, 0.5, axis, **options)


nanmedian = functools.partial(median, ignore_nan=True)


def _mad_std(numbers):
    middle = _of_sorted(numbers, 0.5)
    if not math.isfinite(middle):
        return math.nan
    return MAD_TO_STD * _of_sorted(np.sort(abs(numbers.astype(np.float64) - middle)), 0.5)


@np.errstate(all="ignore")
def mad_std(a, axis=None, ignore_nan=False, keepdims=False, where=True):
    a = np.asarray(a)
    rows, shape, _ = as_slices(a, axis, keepdims)
    values = [_mad_std(_sorted_numbers(row, ignore_nan)) for row in _included(a, axis, where)]
    return _rounded(np.array(values, np.float64), _inexact(rows.dtype)).reshape(shape)


def _describe(numbers):
    if not len(numbers):
        return math.nan, math.nan, math.nan
    mean = math.fsum(numbers.tolist()) / len(numbers)
    return (
        mean,
        _of_sorted(numbers, 0.5),
        math.sqrt(math.fsum(((numbers - mean) ** 2).tolist()) / len(numbers)),
    )


def _clip_row(row, below, above, maxiters, cenfunc, stdfunc):
    survivors, rounds = np.sort(row[np.isfinite(row)]), 0
    while True:
        mean, middle, std = _describe(survivors)
        center = mean if cenfunc == "mean" else middle
        spread = std if stdfunc == "std" else _mad_std(survivors)
        lower, upper = center - spread * below, center + spread * above
        inside = (survivors >= lower) & (survivors <= upper)
        survivors, rounds = survivors[inside], rounds + 1
        if inside.all() or not inside.any() or rounds == maxiters:
            break
    mask = ~np.isfinite(row) | (row < lower) | (row > upper)
    return mask, (lower, upper, *_describe(np.sort(row[~mask])))


def _lower_bounds_in_float32(values):
    single = values.astype(np.float32)
    return np.where(single < values, np.nextafter(single, np.float32(np.inf)), single)


@np.errstate(all="ignore")
def sigma_clip(
    x,
    sigma=3.0,
    sigma_lower=None,
    sigma_upper=None,
    maxiters=5,
    cenfunc="median",
    stdfunc="std",
    axis=None,
    where=True,
):
    x = np.asarray(x)
    rows, shape, restore = as_slices(np.where(where, x.astype(np.float64), np.nan), axis)
    sides = [float(as_meant(sigma if own is None else own)) for own in (sigma_lower, sigma_upper)]
    clipped = [_clip_row(row, *sides, maxiters, cenfunc, stdfunc) for row in rows]
    mask = np.array([mask for mask, _ in clipped], bool).reshape(rows.shape)
    lower, upper, *others = np.reshape([numbers for _, numbers in clipped], (-1, 5)).T
    if not _needs_float64(x.dtype):
        lower = _lower_bounds_in_float32(lower)
        upper = -_lower_bounds_in_float32(-upper)
        others = [each.astype(np.float32) for each in others]
    fields = lower, upper, *others, (~mask).sum(1)
    return restore(mask), *(field.reshape(shape) for field in fields)
