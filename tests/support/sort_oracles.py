"""What the sorting ops must return: NumPy's and SciPy's results, and sums of Python's integers."""

import fractions
import itertools
import math

import numpy as np
import scipy.stats

import order_oracles


@np.errstate(invalid="ignore")
def plain(a):
    """NumPy cannot sort the floats of ml_dtypes."""
    a = np.asarray(a)
    return a if a.dtype.kind in "iub" else a.astype(np.float64)


def argsort(a, axis=-1, descending=False):
    a, axis = (plain(a).ravel(), 0) if axis is None else (plain(a), axis)
    if not descending:
        return np.argsort(a, axis, kind="stable")
    return a.shape[axis] - 1 - np.flip(np.argsort(np.flip(a, axis), axis, kind="stable"), axis)


def sort(a, axis=-1, descending=False):
    return np.take_along_axis(np.atleast_1d(a), argsort(a, axis, descending), axis)


def sort_key_val(keys, values, dimension=-1, descending=False):
    order = argsort(keys, dimension, descending)
    return [np.take_along_axis(own, order, dimension) for own in (keys, *values)]


def rankdata(a, method="average", axis=None, nan_policy="propagate"):
    # SciPy would round long integers.
    a = plain(a) if plain(a).dtype.kind == "f" else np.unique(a, return_inverse=True)[1]
    return scipy.stats.rankdata(a.astype(float), method, axis=axis, nan_policy=nan_policy)


def unique(ar, size=None, equal_nan=True):
    """The values, their first indices, the inverse and the counts."""
    _, firsts, inverse, counts = np.unique(plain(ar), True, True, True, equal_nan=equal_nan)
    if size is not None:
        firsts = np.append(firsts, firsts[:1].repeat(size))[:size]
        counts = np.append(counts, np.zeros(size, int))[:size]
    return np.ravel(ar)[firsts], firsts, inverse, counts


def searchsorted(a, v, side="left"):
    """Python compares its integers with each other, and with floats, exactly."""

    def exact(array):
        return [(own != own, own if own == own else 0) for own in plain(array).ravel().tolist()]

    if (
        np.asarray(a).dtype == np.asarray(v).dtype
        or plain(a).dtype.kind == plain(v).dtype.kind == "f"
    ):
        return np.asarray(np.searchsorted(plain(a), plain(v), side))
    before = tuple.__lt__ if side == "left" else tuple.__le__
    table = exact(a)
    counts = [sum(before(own, query) for own in table) for query in exact(v)]
    return np.array(counts, int).reshape(np.shape(v))


def segment_median(data, ids, count):
    medians = [order_oracles.median(data[ids == own], 0) for own in range(count)]
    return np.stack(medians)


def _nucleus(row, p):
    order = argsort(row, descending=True)
    ratios = [max(own, 0.0).as_integer_ratio() for own in plain(row)[order].astype(float).tolist()]
    sums = list(itertools.accumulate((top << 1074) // bottom for top, bottom in ratios))
    share = fractions.Fraction(p)
    if share.numerator.bit_length() > 29:
        share -= fractions.Fraction(math.ulp(p)) / 2
    aim = math.ceil(share * sums[-1])
    mask = np.zeros(len(row), bool)
    mask[order[: 1 + sum(own < aim for own in sums)]] = True
    return mask


def top_p_mask(probabilities, p, axis=-1):
    rows, kept, restore = order_oracles.as_slices(np.asarray(probabilities), axis)
    if not rows.size:
        return restore(np.zeros(rows.shape, bool))
    shares = np.broadcast_to(p, kept).ravel().tolist()
    return restore(np.stack(list(map(_nucleus, rows, shares))))
