"""What the filters and the rolling quantiles must return, from NumPy's padding and sorting."""

import numpy as np

from image_oracles import padded
from order_oracles import mad_std, nanmedian, nanquantile


def disk(radius, rank=2):
    return ((np.indices((2 * radius + 1,) * rank) - radius) ** 2).sum(0) <= radius**2


def windows(x, size=None, footprint=None, mode="reflect", cval=0, origin=0, axes=None):
    """The window around each element, in a last dimension."""
    axes = list(range(x.ndim) if axes is None else np.atleast_1d(axes))
    taps = np.ones(np.broadcast_to(size, len(axes)), bool) if footprint is None else footprint != 0
    if not x.size:
        return np.zeros((*x.shape, taps.sum()), x.dtype)
    # NumPy's views of windows refuse some of the narrow floats.
    bits, cval = (np.asarray(own).astype(x.dtype).view(f"u{x.itemsize}") for own in (x, cval))
    modes, origins = (np.broadcast_to(own, len(axes)) for own in (mode, origin))
    for axis, side, own, shift in zip(axes, taps.shape, modes, origins, strict=True):
        widths = np.zeros((x.ndim, 2), int)
        widths[axis] = side // 2 + shift, (side - 1) // 2 - shift
        bits = padded(bits, widths, str(own), cval)
    around = np.lib.stride_tricks.sliding_window_view(bits, taps.shape, axes)
    return around[..., taps].view(x.dtype)


def _with_flags(x, where, **options):
    """The windows, and which of their elements count."""
    flags = np.broadcast_to(True if where is None else where, x.shape)
    return windows(x, **options), windows(flags, **options | {"cval": True})


@np.errstate(invalid="ignore")
def _filtered(x, choose_rank, ignore_nan=False, where=None, **options):
    x = np.asarray(x)
    values, counts = _with_flags(x, where, **options)
    is_float = x.dtype.kind not in "biu"
    values = values.astype(float) if is_float else values
    numbers = (counts & (values == values)).sum(-1, keepdims=True)
    ordered = np.take_along_axis(values, np.lexsort([values, ~counts]), -1)
    chosen = np.take_along_axis(ordered, choose_rank(numbers, values.shape[-1]), -1)
    is_known = (numbers > 0) & (ignore_nan | (numbers == counts.sum(-1, keepdims=True)))
    missing = np.nan if is_float else np.asarray(options.get("cval", 0)).astype(x.dtype)
    return np.where(is_known, chosen, missing)[..., 0].astype(x.dtype)


def _percentile_rank(count, percentile):
    return np.minimum((count * (percentile + 100 * (percentile < 0)) / 100).astype(int), count - 1)


def rank_filter(x, rank, size=None, footprint=None, **options):
    def choose(count, taps):
        share = 100 * (rank % taps) / max(taps - 1, 1)
        return np.where(count == taps, rank, _percentile_rank(count, share))

    return _filtered(x, choose, size=size, footprint=footprint, **options)


def percentile_filter(x, percentile, size=None, footprint=None, **options):
    options |= {"size": size, "footprint": footprint}
    return _filtered(x, lambda count, _: _percentile_rank(count, percentile), **options)


def median_filter(x, size=None, footprint=None, ignore_nan=False, where=None, **options):
    x, options = np.asarray(x), options | {"size": size, "footprint": footprint}
    if not ignore_nan or x.dtype.kind in "biu":
        return _filtered(x, lambda count, _: count // 2, where=where, **options)
    values, counts = _with_flags(x, where, **options)
    return nanmedian(values, -1, where=counts).astype(x.dtype)


def mad_filter(x, size=None, footprint=None, ignore_nan=False, where=None, **options):
    values, counts = _with_flags(np.asarray(x), where, size=size, footprint=footprint, **options)
    return mad_std(values, -1, ignore_nan, where=counts)


def rolling_quantile(x, window, q, axis=-1, min_periods=None):
    x = x.astype(np.float32) if x.dtype.kind in "iu" else x
    values = windows(x, window, None, "constant", np.nan, (window - 1) // 2, axis)
    is_enough = np.isfinite(values).sum(-1) >= (window if min_periods is None else min_periods)
    return np.where(is_enough, nanquantile(values, q, -1), np.nan).astype(x.dtype)
