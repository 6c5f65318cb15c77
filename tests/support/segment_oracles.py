"""Reductions by segment, one segment at a time."""

import math

import numpy as np


def _reduced(reduce, data, ids, count, dtype):
    rows = data.reshape(ids.size, math.prod(data.shape[ids.ndim :]))
    order = np.argsort(ids.ravel(), kind="stable")
    starts = np.searchsorted(ids.ravel()[order], np.arange(count + 1))
    with np.errstate(all="ignore"):
        results = [reduce(rows[order[starts[i] : starts[i + 1]]]) for i in range(count)]
        return np.array(results).astype(dtype).reshape(count, *data.shape[ids.ndim :])


def _nearest_sums(rows):
    """`fsum` rounds the exact sum once, to float64."""
    return np.array([math.fsum(column) for column in rows.T.astype(float).tolist()])


def segment_sum(data, ids, count):
    if data.dtype.kind in "iu":
        return _reduced(lambda rows: rows.sum(0, data.dtype), data, ids, count, data.dtype)
    return _reduced(_nearest_sums, data, ids, count, data.dtype)


def segment_mean(data, ids, count):
    dtype = np.float32 if data.dtype.kind in "iu" else data.dtype
    return _reduced(lambda rows: _nearest_sums(rows) / len(rows), data, ids, count, dtype)


def segment_max(data, ids, count):
    least = np.iinfo(data.dtype).min if data.dtype.kind in "iu" else -np.inf
    return _reduced(lambda rows: rows.max(0, initial=least), data, ids, count, data.dtype)


def take(table, ids):
    return np.take(table, ids, 0)


def histogram2d(x, y, bins, weights):
    """The sums alone, between edges that both variables share."""
    count = len(bins) - 1
    first, second = (np.searchsorted(bins, own, "right") - 1 - (own == bins[-1]) for own in (x, y))
    inside = (first >= 0) & (first < count) & (second >= 0) & (second < count)
    ids = np.where(inside, count * first + second, -1)
    return (segment_sum(weights, ids, count**2).reshape(count, count),)
