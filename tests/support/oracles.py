"""What each op must return, in plain NumPy and Python arithmetic."""

import numpy as np

from filter_oracles import (  # noqa: F401
    mad_filter,
    median_filter,
    percentile_filter,
    rank_filter,
    rolling_quantile,
)
from image_oracles import map_coordinates  # noqa: F401
from object_oracles import label, measure  # noqa: F401
from order_oracles import (  # noqa: F401
    mad_std,
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
    sigma_clip,
    tree_quantile,
)
from segment_oracles import histogram2d, segment_max, segment_mean, segment_sum, take  # noqa: F401
from sort_oracles import argsort, rankdata, searchsorted, segment_median, sort, top_p_mask, unique  # noqa: F401
from top_oracles import bincount, histogram, top_k, top_k_mask, tree_top_k_mask  # noqa: F401


def is_integer(value):
    return np.asarray(value).dtype.kind in "iu"


def notnear_center(x, center, radius, flag_nan=False):
    x = np.asarray(x)
    with np.errstate(all="ignore"):
        # Python compares its integers with each other, and with floats, exactly.
        exact = x.astype(object) if is_integer(x) else x.astype(np.float64)
        arithmetic = object if all(map(is_integer, (x, center, radius))) else np.float64
        center, radius = (np.asarray(bound).astype(arithmetic) for bound in (center, radius))
        lower, upper = (np.asarray(b, arithmetic) for b in (center - radius, center + radius))
        lower, upper = lower.astype(exact.dtype), upper.astype(exact.dtype)
        has_nan = (exact != exact) | (lower != lower) | (upper != upper)
        return np.asarray((exact < lower) | (exact > upper) | (has_nan & flag_nan), bool)


def add_vectors(a, b):
    with np.errstate(all="ignore"):
        return np.asarray(a + b)


def notnear_count(x, center, radius, axis=None, keepdims=False, flag_nan=False):
    return notnear_center(x, center, radius, flag_nan).sum(axis, np.int64, keepdims=keepdims)


def _fitted(values, size, fill):
    size = len(values) if size is None else size
    return np.concatenate([values, np.full(size, fill, values.dtype)])[:size]


def notnear_select(x, center, radius, size=None, flag_nan=False):
    mask = notnear_center(x, center, radius, flag_nan)
    indices = nonzero(mask, size, fill_value=mask.shape)
    return indices, _fitted(np.asarray(x)[mask], size, 0), mask.sum()


def nonzero(a, size=None, fill_value=0):
    fills = np.broadcast_to(fill_value, np.ndim(a))
    with np.errstate(invalid="ignore"):
        indices = np.nonzero(np.asarray(a).astype(np.float64))
    return tuple(_fitted(index, size, fill) for index, fill in zip(indices, fills, strict=True))


def flatnonzero(a, size=None, fill_value=0):
    return nonzero(np.ravel(a), size, fill_value)[0]


def tree_notnear_count(leaves, center, radius, flag_nan=False):
    return np.array([notnear_count(x, center, radius, flag_nan=flag_nan) for x in leaves], np.int64)
