"""What each op must return, in plain NumPy and Python arithmetic."""

import numpy as np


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
        return np.asarray((exact < lower) | (exact > upper) | ((exact != exact) & flag_nan), bool)


def add_vectors(a, b):
    with np.errstate(all="ignore"):
        return np.asarray(a + b)
