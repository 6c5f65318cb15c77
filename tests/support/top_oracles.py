"""What top-k and the histograms must return, from a stable sort and from plain comparisons."""

import bisect

import numpy as np

from order_oracles import as_slices, joined, magnitudes


@np.errstate(invalid="ignore")
def _best_first(rows, largest, absolute):
    """NumPy sorts NaN last, and lets the zeros tie."""
    rows = magnitudes(rows) if absolute else rows
    rows = rows if rows.dtype.kind in "iub" else rows.astype(np.float64)
    if not largest:
        return np.argsort(rows, kind="stable")
    return rows.shape[1] - 1 - np.argsort(rows[:, ::-1], kind="stable")[:, ::-1]


def top_k(x, k, axis=-1, largest=True, absolute=False):
    rows, kept, _ = as_slices(np.asarray(x), axis)
    indices = _best_first(rows, largest, absolute)[:, :k]
    results = np.take_along_axis(rows, indices, 1), indices.astype(np.int32)
    return tuple(np.moveaxis(own.reshape(*kept, k), -1, axis or 0) for own in results)


def top_k_mask(x, k, axis=None, largest=True, absolute=False):
    if isinstance(axis, tuple):
        axis = tuple(sorted(own % np.ndim(x) for own in axis))
    rows, kept, restore = as_slices(np.asarray(x), axis)
    mask, counts = np.zeros(rows.shape, bool), np.broadcast_to(k, kept).reshape(-1, 1)
    np.put_along_axis(
        mask, _best_first(rows, largest, absolute), np.arange(rows.shape[1]) < counts, 1
    )
    return restore(mask)


def tree_top_k_mask(leaves, k, **options):
    ends = np.cumsum([leaf.size for leaf in leaves])
    masks = np.split(top_k_mask(joined(leaves), k, **options), ends)
    return [mask.reshape(leaf.shape) for mask, leaf in zip(masks, leaves, strict=False)]


@np.errstate(invalid="ignore")
def counts_between(a, edges):
    """Python compares its integers with each other, and with floats, exactly."""
    values, repeats = np.unique(a if a.dtype.kind in "iu" else a.astype(float), return_counts=True)
    edges = (edges if edges.dtype.kind in "iu" else edges.astype(float)).tolist()
    counts = np.zeros(len(edges) - 1, np.int64)
    for value, repeat in zip(values.tolist(), repeats, strict=True):
        if edges[0] <= value <= edges[-1]:
            counts[bisect.bisect_right(edges, value, hi=len(counts)) - 1] += repeat
    return counts


def histogram(a, bins, where=True):
    a = a[np.broadcast_to(where, a.shape)]
    counts, edges = np.histogram(a, bins)
    return counts, edges.astype(np.float32) if a.dtype.itemsize < 8 else edges


def bincount(x, length):
    return np.bincount(x[(x >= 0) & (x < length)].astype(np.int64), minlength=length)
