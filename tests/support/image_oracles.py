"""What the sampler must return, in plain NumPy."""

import itertools
import math

import numpy as np
from scipy.linalg import solve_circulant

_IN_NUMPY = {"nearest": "edge", "mirror": "reflect", "reflect": "symmetric"}


def padded(array, widths, mode, cval):
    options = (
        {"constant_values": np.asarray(cval).astype(array.dtype)} if mode == "constant" else {}
    )
    return np.pad(array, widths, _IN_NUMPY.get(mode, mode), **options)


def _cubic(distance):
    size = abs(distance)
    return (np.maximum(2 - size, 0) ** 3 - 4 * np.maximum(1 - size, 0) ** 3) / 6


@np.errstate(all="ignore")
def map_coordinates(image, coordinates, order, mode="constant", cval=0.0):
    """Looks pixels up in a tile of the endless image that the mode describes.

    At order 3 it solves for the spline through a periodic tile, so the mode must repeat.
    """
    tile, taps = image.astype(np.float64), []
    for axis, coordinate in enumerate(np.broadcast_arrays(*coordinates)):
        size, coordinate = image.shape[axis], coordinate.astype(np.float64)
        widths = {"wrap": (0, 0), "mirror": (0, max(size - 2, 0)), "reflect": (0, size)}
        padding = [widths.get(mode, (3, 3)) if own == axis else (0, 0) for own in range(image.ndim)]
        tile = padded(tile, padding, mode, cval)
        period = tile.shape[axis]
        near = np.fmod(coordinate, period) if mode in widths else coordinate.clip(-2, size + 1)
        whole = np.floor(near) if order else np.trunc(near + np.copysign(0.5, near))
        first = np.nan_to_num(whole).astype(int) + (0 if mode in widths else 3)
        fraction = (near - whole) * bool(order)
        weights = {0: 1 - fraction, 1: fraction}
        if order == 3:
            assert mode in widths
            # By FFT, since LAPACK's threads spin for seconds when ranks share the cores.
            knots = np.bincount(np.arange(-1, 2) % period, _cubic(np.arange(-1, 2)), period)
            tile = solve_circulant(knots, tile, baxis=axis, outaxis=axis)
            weights = {step: _cubic(fraction - step) for step in range(-1, 3)}
        taps.append([((first + step) % period, weight) for step, weight in weights.items()])
    total = 0
    for combination in itertools.product(*taps):
        indices, weights = zip(*combination, strict=True)
        weight = math.prod(weights)
        total = total + np.where(weight == 0, 0, weight * tile[indices])
    if image.dtype.kind in "iu":
        total = np.trunc(np.nan_to_num(total + np.copysign(0.5, total)))
        total = total.clip(np.iinfo(image.dtype).min, np.iinfo(image.dtype).max)
    return np.asarray(total).astype(image.dtype)
