"""Turns images into the coefficients of their cubic B-splines, one axis at a time."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.resample.points import SIDES
from jax_gpuops._primitives.op import Arrays, Op, tangent_or_zeros


def margin(mode: str) -> int:
    """How many coefficients there are beyond each edge."""
    return int(_native.constants["prefilter_margin"]) if mode in ("constant", "nearest") else 0


def _side(axis: int, call: Call) -> Any:
    growth = 2 * margin(call["mode"]) * (axis == call["axis"])
    return call[SIDES[axis]] + (-growth if call["transposed"] else growth)


_prefilter = Op(
    "spline_prefilter",
    Signature(
        [Operand("image", "T", SIDES), Operand("fill", "T")],
        [Result("filtered", "dtype", tuple(functools.partial(_side, i) for i in range(3)))],
        {"axis": int, "mode": list(MODES), "transposed": bool, "dtype": np.dtype},
    ),
)


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    real = parameters["dtype"]
    moved = {name: tangent_or_zeros(primals[name], own, real) for name, own in tangents.items()}
    return _prefilter(**primals, **parameters), _prefilter(**moved, **parameters)


def _transposed(call: Call, filtered: jax.Array, **others: Any) -> Arrays:
    parameters, axis, rank = dict(call.parameters), call["axis"], len(call.loop)
    zero = jnp.zeros((1,) * rank, filtered.dtype)
    flipped = parameters | {"transposed": not call["transposed"]}
    pulled = {"image": _prefilter(image=filtered, fill=zero, **flipped)["filtered"]}
    if call["transposed"] or call["mode"] != "constant":
        return pulled
    line = [call[side] if i == axis else 1 for i, side in enumerate(SIDES)]
    blank = jnp.zeros((*zero.shape, *line), zero.dtype)
    response = _prefilter(image=blank, fill=zero + 1, **parameters)["filtered"]
    return pulled | {"fill": (filtered * response).sum((-3, -2, -1))}


_prefilter.define_jvp(_jvp)
_prefilter.define_transpose(_transposed)


def coefficients(image: jax.Array, fill: jax.Array, rank: int, mode: str, real: Any) -> jax.Array:
    """Along the last `rank` of the image's three dimensions."""
    for axis in range(3 - rank, 3):
        options = {"axis": axis, "mode": mode, "transposed": False, "dtype": real}
        image = _prefilter(image=image, fill=fill.astype(image.dtype), **options)["filtered"]
    return image
