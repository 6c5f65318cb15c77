"""The op that samples images at points, and its transpose. Each is the other's derivative rule.

After any mapped dimensions, their loop has one for the coordinates, and then those of the points.
The coordinates are one array that spans it, or several that do not. Every image has three core
dimensions, of which the first may be 1. `derivatives` has a number for each of the others.
"""

import functools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Arrays, Op, tangent_or_zeros
from jax_gpuops._sharding.shard import Shard

SIDES = "depth", "height", "width"
_COORDINATES = Operand("coordinates", variadic=True)
_SPLINE = {
    "coordinate_axis": int,
    "order": int,
    "mode": list(MODES),
    "is_cropped": bool,
    "margin": int,
    "derivatives": tuple,
}


def _aligned_copy_bytes(call: Call) -> Any:
    (images,), line = call.buffers("image"), _native.constants["texture_alignment"]
    return math.prod(images.loop) * (call["height"] * -(-4 * call["width"] // line) + 1) * line


def _spread_on_shard(
    shard: Shard, coordinates: list[Any], values: Any, **parameters: Any
) -> Arrays:
    axis = len(shard.shape) + parameters["coordinate_axis"]
    if axis in shard.ways:
        pieces = jnp.concatenate(list(shard.along([axis]).gather(coordinates[0])), axis)
        coordinates = [jax.lax.slice_in_dim(pieces, 0, shard.call.loop[axis], axis=axis)]
    values = shard.without_padding(values, "values")
    image = _spread(coordinates=coordinates, values=values, **parameters)["image"]
    others = [each for each in shard.ways if each != axis]
    return {"image": shard.along(others).sum(image) if others else image}


_SAMPLE = functools.partial(
    Signature,
    [_COORDINATES, Operand("image", "T", SIDES), Operand("fill", "T")],
    [Result("samples", "dtype", reduced=True)],
    {"axes": tuple, "dtype": np.dtype, **_SPLINE},
)
_exact = Op("map_coordinates", _SAMPLE())
_filtered = Op("map_coordinates_texture", _SAMPLE(_aligned_copy_bytes))
# The points along its `axes` share an image.
_spread = Op(
    "spread_samples",
    Signature(
        [_COORDINATES, Operand("values", "R")],
        [Result("image", "R", SIDES, reduced=True)],
        {"axes": tuple, **dict.fromkeys(SIDES, int), **_SPLINE},
    ),
    _spread_on_shard,
)


def sample(coordinates: Any, image: Any, fill: Any, filtered: bool = False, **others: Any) -> Any:
    """`others` are the result's dtype and the spline's parameters."""
    arguments = {"coordinates": coordinates, "image": image, "fill": fill, **others}
    op = _filtered if filtered else _exact
    return op(axes=[others["coordinate_axis"]], **arguments)["samples"]


def _steeper(spline: Arrays) -> Iterator[Arrays | None]:
    """For each axis, the spline with one more derivative along it. None if that is zero."""
    for axis, count in enumerate(spline["derivatives"]):
        derivatives = [n + (i == axis) for i, n in enumerate(spline["derivatives"])]
        yield spline | {"derivatives": derivatives} if count < spline["order"] else None


def _each_move(moves: Sequence[Any], spline: Arrays) -> Iterator[tuple[Any, Arrays]]:
    """The tangent of each coordinate that has one, with the spline of the slope along it."""
    axis, rank = spline["coordinate_axis"], len(spline["derivatives"])
    for index, steeper in enumerate(_steeper(spline)):
        move = moves[index % len(moves)]
        if move is None or steeper is None:
            continue
        if len(moves) < rank:
            # A slice would need that dimension to be whole on each device.
            is_own = jnp.expand_dims(jnp.arange(rank) == index, range(1, -axis))
            is_own = jax.lax.expand_dims(is_own, range(move.ndim + axis))
            move = jnp.where(is_own, move, 0).sum(axis, keepdims=True)
        yield move, steeper


def _sum(terms: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, terms) if terms else None


def _sample_jvp(op: Op) -> Callable[..., tuple[Arrays, Arrays]]:
    def jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
        coordinates, dtype = primals["coordinates"], parameters["dtype"]
        floats = (each.dtype for each in coordinates if each.dtype.kind == "f")
        real = wide_float(dtype, primals["image"].dtype, *floats)
        spline = {name: parameters[name] for name in _SPLINE}
        terms = [
            move.astype(real) * sample(**primals, dtype=real, **steeper)
            for move, steeper in _each_move(tangents["coordinates"], spline)
        ]
        if tangents["image"] is not None or tangents["fill"] is not None:
            image, fill = (
                tangent_or_zeros(primals[name], tangents[name], real) for name in ("image", "fill")
            )
            terms.append(sample(coordinates, image, fill, dtype=real, **spline))
        tangent = {"samples": _sum(terms).astype(dtype)} if terms else {}
        return op(**primals, **parameters), tangent

    return jvp


def _sample_transposed(call: Call, samples: Any, coordinates: Any, **others: Any) -> Arrays:
    (image,), (fill,) = call.buffers("image"), call.buffers("fill")
    spline, rank = {name: call[name] for name in _SPLINE}, len(call.loop)
    shared = [axis - rank for axis in range(rank) if not image.spans(axis)]
    sides = dict(zip(SIDES, image.core, strict=True))
    pulled = _spread(coordinates=coordinates, values=samples, axes=shared, **sides, **spline)
    if call["mode"] != "constant":
        return pulled
    blank = jnp.zeros((1,) * rank + image.core, image.dtype), jnp.ones((1,) * rank, fill.dtype)
    return pulled | {"fill": samples * sample(coordinates, *blank, dtype=fill.dtype, **spline)}


def _spread_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    coordinates, values = primals["coordinates"], primals["values"]
    moved = [
        (values * move.astype(values.dtype), steeper)
        for move, steeper in _each_move(tangents["coordinates"], parameters)
    ]
    if tangents["values"] is not None:
        moved.append((tangents["values"], parameters))
    terms = [_spread(coordinates=coordinates, values=own, **each)["image"] for own, each in moved]
    return _spread(**primals, **parameters), {"image": _sum(terms)}


def _spread_transposed(call: Call, image: Any, coordinates: Any, **others: Any) -> Arrays:
    fill = jnp.zeros((1,) * len(call.loop), image.dtype)
    spline = {name: call[name] for name in _SPLINE}
    return {"values": sample(coordinates, image, fill, dtype=image.dtype, **spline)}


_exact.define_jvp(_sample_jvp(_exact))
_filtered.define_jvp(_sample_jvp(_filtered))
_exact.define_transpose(_sample_transposed)
_spread.define_jvp(_spread_jvp)
_spread.define_transpose(_spread_transposed)
