"""The op that samples images at points, and its transpose. Each is the other's derivative rule.

After any mapped dimensions, their loop has one for the coordinates, then those of the points, and
then the image's. The coordinates are one array that spans the first, or several that do not.
`derivatives` has a number for each of the image's axes.

A *ruler* has the indices along one of those, and shards as the image does. So a gradient does too,
and knows its part. They are called `fixed_rulers` where the image must stay where it is.
"""

import functools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import INTEGER_DTYPES, saturated, unsigned, wide_float
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.resample import local
from jax_gpuops._ops.resample.local import SPLINE
from jax_gpuops._primitives.op import Arrays, Op, tangent_or_zeros
from jax_gpuops._sharding import exchange
from jax_gpuops._sharding.shard import Shard

_PLACES = (
    Operand("coordinates", variadic=True),
    Operand("rulers", np.int32, optional=True, variadic=True),
    Operand("fixed_rulers", np.int32, optional=True, variadic=True, stays=True),
)


def _places(arrays: Arrays) -> Arrays:
    """The operands that both ops have."""
    return {own.name: arrays[own.name] for own in _PLACES if arrays.get(own.name)}


def _rulers(arrays: Arrays) -> Any:
    return arrays.get("rulers") or arrays["fixed_rulers"]


def _spline(parameters: Any) -> Arrays:
    return {name: parameters[name] for name in SPLINE}


def _whole_points(shard: Shard, coordinates: list[Any]) -> tuple[list[Any], list[int]]:
    """Each point with all its coordinates, and the other axes that are split."""
    axis = len(shard.shape) + shard.call["coordinate_axis"]
    if axis in shard.ways:
        pieces = jnp.concatenate(list(shard.along([axis]).gather(coordinates[0])), axis)
        coordinates = [jax.lax.slice_in_dim(pieces, 0, shard.call.loop[axis], axis=axis)]
    return coordinates, [each for each in shard.ways if each != axis]


def _sample_on_device(coordinates: Any, image: Any, fill: Any, **others: Any) -> Arrays:
    options = others["dtype"], others["filtered"]
    return {"samples": local.sample(coordinates, image, fill, None, *options, **_spline(others))}


def _sample_on_shard(shard: Shard, **arguments: Any) -> Arrays:
    """Each device adds up the taps that it has, and then the devices add their shares."""
    if not arguments.get("fixed_rulers"):
        return exchange.on_whole_slices(shard, _sample, **arguments)
    coordinates, split = _whole_points(shard, arguments["coordinates"])
    if not split:
        return _sample_on_device(**arguments | {"coordinates": coordinates})
    image, dtype, group = arguments["image"], arguments["dtype"], shard.along(split)
    starts = [*map(shard.offset, shard.call.axes[1:])]

    def share(dtype: Any) -> Any:
        given = coordinates, image, arguments["fill"], starts, dtype, False
        return local.sample(*given, **_spline(arguments))

    if arguments["order"] == 0:
        return {"samples": exchange.as_bits(group.sum, share(dtype))}
    is_long = image.dtype in INTEGER_DTYPES and image.dtype.itemsize == 4
    floats = (each.dtype for each in coordinates if each.dtype.kind == "f")
    own = share(np.dtype(np.float64) if is_long else wide_float(dtype, image.dtype, *floats))
    total = group.sum(own)
    if any(arguments["derivatives"]):
        is_flat = own.view(unsigned(own.dtype)) == own.dtype.type(-0.0).view(unsigned(own.dtype))
        total = jnp.where(group.max(is_flat.astype(np.uint8)) == 0, total, 0)
    if dtype in INTEGER_DTYPES:
        return {"samples": saturated(jax.lax.round(total), dtype)}
    return {"samples": total.astype(dtype)}


def _spread_on_device(coordinates: Any, values: Any, axes: Any, **others: Any) -> Arrays:
    shape = tuple(own.size for own in _rulers(others))
    is_part = others["sides"] and shape != others["sides"]
    starts = [own.ravel()[0] for own in _rulers(others)] if is_part else None
    return {"image": local.spread(coordinates, values, starts, shape, axes, **_spline(others))}


def _spread_on_shard(shard: Shard, coordinates: list[Any], values: Any, **others: Any) -> Arrays:
    coordinates, split = _whole_points(shard, coordinates)
    values = shard.without_padding(values, "values")
    image = _spread_on_device(coordinates, values, **others)["image"]
    return {"image": shard.along(split).sum(image) if split else image}


_sample = Op(
    "sample_points",
    Signature(
        [*_PLACES, Operand("image", "T"), Operand("fill", "T")],
        [Result("samples", "dtype", reduced=True)],
        {"axes": tuple, "dtype": np.dtype, "filtered": bool, **SPLINE},
    ),
    _sample_on_shard,
)
_sample.define_program(lambda call: _sample_on_device)
# The points along its `axes` share an image.
_spread = Op(
    "spread_points",
    Signature(
        [*_PLACES, Operand("values", "R")],
        [Result("image", "R", reduced=True)],
        {"axes": tuple, **SPLINE},
    ),
    _spread_on_shard,
)
_spread.define_program(lambda call: _spread_on_device)


def sample(image: Any, fill: Any, filtered: bool = False, **others: Any) -> Any:
    """`others` are the coordinates, the rulers, the result's dtype and the spline's parameters."""
    axes = [others["coordinate_axis"], *range(-len(others["derivatives"]), 0)]
    return _sample(image=image, fill=fill, axes=axes, filtered=filtered, **others)["samples"]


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


def _sample_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    dtype, spline = parameters["dtype"], _spline(parameters)
    floats = (each.dtype for each in primals["coordinates"] if each.dtype.kind == "f")
    real = wide_float(dtype, primals["image"].dtype, *floats)
    terms = [
        move.astype(real) * sample(**primals, dtype=real, **steeper)
        for move, steeper in _each_move(tangents["coordinates"], spline)
    ]
    if tangents["image"] is not None or tangents["fill"] is not None:
        image, fill = (tangent_or_zeros(primals[n], tangents[n], real) for n in ("image", "fill"))
        terms.append(sample(image, fill, **_places(primals), dtype=real, **spline))
    tangent = {"samples": _sum(terms).astype(dtype)} if terms else {}
    return _sample(**primals, **parameters), tangent


def _sample_transposed(call: Call, samples: Any, **others: Any) -> Arrays:
    (image,), (fill,), rank = call.buffers("image"), call.buffers("fill"), len(call.loop)
    points = range(rank - len(call["derivatives"]))
    shared, arguments = (
        [a - rank for a in points if not image.spans(a)],
        _places(others) | _spline(call),
    )
    pulled = _spread(values=samples, axes=shared, **arguments)
    if call["mode"] != "constant":
        return pulled
    blank = jnp.zeros_like(_sum(_rulers(others)), image.dtype), jnp.ones((1,) * rank, fill.dtype)
    return pulled | {"fill": samples * sample(*blank, dtype=fill.dtype, **arguments)}


def _spread_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    moved = [
        (primals["values"] * move.astype(primals["values"].dtype), steeper)
        for move, steeper in _each_move(tangents["coordinates"], parameters)
    ]
    if tangents["values"] is not None:
        moved.append((tangents["values"], parameters))
    terms = [_spread(**_places(primals), values=own, **each)["image"] for own, each in moved]
    return _spread(**primals, **parameters), {"image": _sum(terms)}


def _spread_transposed(call: Call, image: Any, **others: Any) -> Arrays:
    fill = jnp.zeros((1,) * len(call.loop), image.dtype)
    return {"values": sample(image, fill, dtype=image.dtype, **_places(others), **_spline(call))}


_sample.define_jvp(_sample_jvp)
_sample.define_transpose(_sample_transposed)
_spread.define_jvp(_spread_jvp)
_spread.define_transpose(_spread_transposed)
