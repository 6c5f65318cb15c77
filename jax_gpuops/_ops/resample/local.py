"""Samples and spreads on one device's arrays (ffi/ops/resample/), in the layout of points.py."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Op

SIDES = "depth", "height", "width"
SPLINE = {
    "coordinate_axis": int,
    "order": int,
    "mode": list(MODES),
    "is_cropped": bool,
    "margin": int,
    "derivatives": tuple,
    # The whole image's, unless they are symbolic.
    "sides": tuple,
}
_COORDINATES = Operand("coordinates", variadic=True)
# Where a device's part of a sharded image starts.
_STARTS = Operand("starts", np.int32, ("rank",), optional=True)


def _aligned_copy_bytes(call: Call) -> Any:
    (images,), line = call.buffers("image"), _native.constants["texture_alignment"]
    return math.prod(images.loop) * (call["height"] * -(-4 * call["width"] // line) + 1) * line


def _sums_bytes(call: Call) -> Any:
    """On a GPU, each pixel has a scale, and a cell for each 32 bits of its dtype."""
    return math.prod(call.results[0].shape) * (4 + 2 * call["R"].itemsize) + 8


_SAMPLE = functools.partial(
    Signature,
    [_COORDINATES, Operand("image", "T", SIDES), Operand("fill", "T"), _STARTS],
    [Result("samples", "dtype", reduced=True)],
    {"axes": tuple, "dtype": np.dtype, **SPLINE},
)
_exact = Op("map_coordinates", _SAMPLE())
_filtered = Op("map_coordinates_texture", _SAMPLE(_aligned_copy_bytes))
_spread = Op(
    "spread_samples",
    Signature(
        [_COORDINATES, Operand("values", "R"), _STARTS],
        [Result("image", "R", SIDES, reduced=True)],
        {"axes": tuple, **dict.fromkeys(SIDES, int), **SPLINE},
        _sums_bytes,
    ),
)


def _without_sides(arrays: Any, rank: int) -> Any:
    return jax.tree.map(lambda own: own.reshape(own.shape[:-rank]), arrays)


def _shared(
    coordinates: Any, starts: Sequence[Any] | None, spline: dict[str, Any]
) -> dict[str, Any]:
    rank = len(spline["derivatives"])
    own = {"coordinates": _without_sides(coordinates, rank)}
    if starts is not None:
        stacked = jnp.stack(starts).astype(np.int32)
        own["starts"] = jax.lax.expand_dims(stacked, range(coordinates[0].ndim - rank))
    return spline | own | {"coordinate_axis": spline["coordinate_axis"] + rank}


def sample(
    coordinates: Any, image: Any, fill: Any, starts: Any, dtype: Any, filtered: bool, **spline: Any
) -> Any:
    """With `starts`, it gives the share of one part of the image."""
    rank, arguments = len(spline["derivatives"]), _shared(coordinates, starts, spline)
    samples = (_filtered if filtered and starts is None else _exact)(
        image=jax.lax.expand_dims(image, range(image.ndim - rank, image.ndim - 2 * rank + 3)),
        fill=_without_sides(fill, rank),
        axes=[arguments["coordinate_axis"]],
        dtype=dtype,
        **arguments,
    )["samples"]
    return samples.reshape(*samples.shape, *[1] * rank)


def spread(coordinates: Any, values: Any, starts: Any, shape: Any, axes: Any, **spline: Any) -> Any:
    """Onto images of this shape. The points along the `axes` share one."""
    rank = len(shape)
    images = _spread(
        values=_without_sides(values, rank),
        axes=[axis + rank for axis in axes],
        **dict(zip(SIDES, (1, 1, *shape)[-3:], strict=True)),
        **_shared(coordinates, starts, spline),
    )["image"]
    return images.reshape(*images.shape[:-3], *shape)
