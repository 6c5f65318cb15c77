"""The arguments that say which axes make an image, and which pixels are neighbours."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from jax_gpuops._core.arguments import WITH_BOOL, as_axes, as_axis_tuple
from jax_gpuops._core.inputs import as_array

MOST_AXES = 3


def as_given_axes(axes: Any, rank: int) -> tuple[int, ...]:
    """Counted from the end, in the caller's order."""
    rising = as_axes(axes, rank, "axes")
    return rising if axes is None else tuple(axis % rank - rank for axis in as_axis_tuple(axes))


def as_image_axes(axes: Any, rank: int) -> tuple[int, ...]:
    if len(given := as_given_axes(axes, rank)) > MOST_AXES:
        raise ValueError(
            f"an image may have up to {MOST_AXES} axes, not {len(given)}; name its own in axes, "
            "and the others are a stack"
        )
    return given


def as_pattern(name: str, value: Any) -> NDArray[Any]:
    """A structure or a footprint, as bools."""
    pattern = as_array(name, value, WITH_BOOL)
    if isinstance(pattern, jax.core.Tracer):
        raise TypeError(f"{name} must be known while tracing; make it with NumPy")
    return np.asarray(jax.device_get(pattern)).astype(bool)
