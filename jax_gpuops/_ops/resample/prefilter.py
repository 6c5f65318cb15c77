"""Turns images into the coefficients of their cubic B-splines."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding import halo
from jax_gpuops._sharding.shard import Shard

# As in SciPy, a mode that does not repeat first extends the image by a margin, and then this mode.
_MARGIN, _BEYOND_MARGIN = 12, {"constant": "mirror", "nearest": "reflect"}
_PARAMETERS = {"axes": tuple, "mode": ["wrap", "mirror", "reflect"], "dtype": np.dtype}
_SIGNATURE = Signature([Operand("image")], [Result("filtered", "dtype")], _PARAMETERS)
_along_axis = Op("spline_prefilter", _SIGNATURE)


def _program(shard: Shard | None, image: jax.Array, axes: Any, mode: str, dtype: Any) -> Arrays:
    reach = int(_native.constants["prefilter_reach_per_byte"]) * dtype.itemsize
    for axis in axes:
        is_split, length = shard and image.ndim + axis in shard.ways, image.shape[axis]
        if shard and is_split:
            image = halo.padded(shard, image, image.ndim + axis, (reach, reach), mode)
        image = _along_axis(image=image, axes=[axis], mode=mode, dtype=dtype)["filtered"]
        if is_split:
            image = jax.lax.slice_in_dim(image, reach, reach + length, axis=axis)
    return {"filtered": image}


_prefilter = Op("prefilter", _SIGNATURE, _program)
_prefilter.define_program(lambda call: functools.partial(_program, None))


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    moved = tangents["image"].astype(parameters["dtype"])
    return _prefilter(**primals, **parameters), _prefilter(image=moved, **parameters)


def _transposed(call: Call, filtered: jax.Array, **others: Any) -> Arrays:
    """The filter is symmetric, but that a mirror holds the ends half as often as other pixels."""
    weight: Any = 1
    for axis in call.axes if call["mode"] == "mirror" else ():
        index = jax.lax.broadcasted_iota(
            np.int32, [n if i == axis else 1 for i, n in enumerate(call.loop)], axis
        )
        weight *= 1 + ((index == 0) | (index == call.loop[axis] - 1)).astype(filtered.dtype)
    return {
        "image": _prefilter(image=filtered * weight, **dict(call.parameters))["filtered"] / weight
    }


_prefilter.define_jvp(_jvp)
_prefilter.define_transpose(_transposed)


def margin(mode: str) -> int:
    """How many coefficients there are beyond each edge."""
    return _MARGIN * (mode in _BEYOND_MARGIN)


def _with_margin(image: jax.Array, fill: jax.Array, mode: str) -> jax.Array:
    """By `lax.pad`, since XLA would gather a sharded image to concatenate it."""
    for axis, length in enumerate(image.shape):
        widths = [(_MARGIN * (i == axis),) * 2 + (0,) for i in range(image.ndim)]
        ends = (jax.lax.slice_in_dim(image, i, i + 1, axis=axis) for i in (0, length - 1))
        first, last = ends if mode == "nearest" else (fill, fill)
        image = jax.lax.pad(image, np.zeros((), image.dtype), widths)
        index = jax.lax.broadcasted_iota(np.int32, image.shape, axis) - _MARGIN
        image = jnp.where(index < 0, first, jnp.where(index >= length, last, image))
    return image


def coefficients(image: jax.Array, fill: jax.Array, mode: str, real: Any) -> jax.Array:
    if margin(mode):
        image, mode = _with_margin(image, fill, mode), _BEYOND_MARGIN[mode]
    found = _prefilter(image=image, axes=tuple(range(-image.ndim, 0)), mode=mode, dtype=real)
    filtered: jax.Array = found["filtered"]
    return filtered
