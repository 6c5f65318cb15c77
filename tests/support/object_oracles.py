"""What `label` and `measure` must return, from SciPy and one mask at a time."""

import math

import jax
import numpy as np
from scipy import ndimage

from jax_gpuops import Measurements


def _as_stack(x, axes):
    axes = tuple(range(x.ndim)) if axes is None else tuple(np.atleast_1d(axes))
    last = range(-len(axes), 0)
    return np.moveaxis(x, axes, last), axes, last


def label(x, structure=None, axes=None):
    images, axes, last = _as_stack(np.asarray(x) != 0, axes)
    order = np.argsort(np.mod(axes, max(images.ndim, 1)))
    if (order != np.arange(len(axes))).any():
        structure = None if structure is None else np.transpose(structure, order)
        return label(x, structure, np.take(axes, order))
    labels = np.zeros(images.shape, np.int32)
    counts = np.zeros(images.shape[: images.ndim - len(axes)], np.int32)
    for index in np.ndindex(counts.shape) if images.size else ():
        labels[index], counts[index] = ndimage.label(images[index], structure)
    return np.moveaxis(labels, last, axes), counts


def _least(dtype):
    return -np.inf if dtype.kind not in "biu" else dtype.kind != "b" and np.iinfo(dtype).min


def measure(labels, count, image=None, axes=None):
    labels, axes, _ = _as_stack(np.asarray(labels), axes)
    is_wide = labels.itemsize == 8 or (image is not None and image.itemsize == 8)
    rank, real = len(axes), np.float64 if is_wide else jax.dtypes.canonicalize_dtype(float)
    rows, whole = (*labels.shape[: labels.ndim - rank], count), jax.dtypes.canonicalize_dtype(int)
    found = Measurements(
        np.zeros(rows, whole),
        np.zeros((*rows, rank, 2), whole),
        np.full((*rows, rank), np.nan, real),
    )
    if image is not None:
        image = _as_stack(np.asarray(image), axes)[0]
        is_whole = image.dtype.kind in "biu"
        summed = np.float64 if image.itemsize == 8 else real if is_whole else np.float32
        found = found._replace(
            sum=np.zeros(rows, summed),
            peak=np.full(rows, _least(image.dtype), image.dtype),
            peak_position=np.zeros((*rows, rank), whole),
        )
    for row in np.ndindex(rows):
        inside = labels[row[:-1]] == row[-1] + 1
        if not len(pixels := np.argwhere(inside)):
            continue
        found.area[row], found.centroid[row] = len(pixels), pixels.mean(0)
        found.box[row] = np.stack([pixels.min(0), pixels.max(0) + 1], -1)
        if image is not None:
            values = image[row[:-1]][inside]
            exact = values.astype(object if is_whole else float)
            is_finite = not is_whole and np.isfinite(exact).all()
            found.sum[row] = math.fsum(exact) if is_finite else sum(exact.tolist())
            found.peak[row], found.peak_position[row] = (
                values[exact.argmax()],
                pixels[exact.argmax()],
            )
    return found
