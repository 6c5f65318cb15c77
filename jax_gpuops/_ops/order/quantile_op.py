"""The op behind every quantile, percentile and median."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.distributed import Effort, statistic_op
from jax_gpuops._ops.order.statistics import (
    DATA,
    as_rows,
    both,
    inexact,
    unsigned,
    wide,
    workspace_bytes,
)
from jax_gpuops._ops.order.ties import tie_means

# More quantiles than this need larger histograms, and keep more candidates.
_FEW = 12
# XLA sorts a long slice in the time of this many batches of ranks, and several slices more slowly.
_BATCHES_PER_SORT = 2
_MOST_SLOWDOWN = 4


def value_dtype(dtype: Any, method: str, absolute: bool) -> np.dtype[Any]:
    if method not in _native.choices["discrete_method"] or inexact(dtype) == dtype:
        return inexact(dtype)
    return unsigned(dtype) if absolute else np.dtype(dtype)


def _workspace_bytes(call: Call) -> Any:
    is_many = isinstance(call["quantiles"], int) and call["quantiles"] > _FEW
    return workspace_bytes(call, 200) if is_many else workspace_bytes(call)


def _for_derivatives(name: str, dtype: Any) -> Result:
    return Result(name, dtype, ("quantiles",), reduced=True, when="with_neighbors")


_SIGNATURE = Signature(
    [*DATA, Operand("weights", optional=True), Operand("q", core=("quantiles", "q_words"))],
    [
        Result(
            "values",
            lambda call: value_dtype(call["T"], call["method"], call["absolute"]),
            ("quantiles",),
            reduced=True,
        ),
        _for_derivatives("lower_bits", lambda call: unsigned(call["T"])),
        _for_derivatives("upper_bits", lambda call: unsigned(call["T"])),
        _for_derivatives("weight", wide),
        _for_derivatives("slope", wide),
        _for_derivatives("weight_slope", wide),
    ],
    {
        "axes": tuple,
        "method": _native.choices["method"],
        "ignore_nan": bool,
        "absolute": bool,
        "q_divisor": float,
        "with_neighbors": bool,
    },
    workspace=_workspace_bytes,
)


def _jvp(
    primals: Arrays, tangents: Arrays, *, with_neighbors: bool, **parameters: Any
) -> tuple[Arrays, Arrays]:
    """Near its arguments, a quantile is `(1 - weight) * lower + weight * upper`.

    The kernel also gives the bits of those two elements, the weight, and the slopes in q of the
    quantile and of the weight. All their tangents are made of these, so this serves every order.
    """
    results = quantiles(**primals, with_neighbors=True, **parameters)
    values, weight, weight_slope = results["values"], results["weight"], results["weight_slope"]
    terms, pushed = [], {}
    if tangents["x"] is not None:
        bits = primals["x"].view(results["lower_bits"].dtype)
        moves, where = tangents["x"].astype(weight.dtype), primals.get("where")
        if parameters["absolute"]:
            magnitudes = bits << 1 >> 1
            bits, moves = (
                magnitudes,
                jnp.where((bits != magnitudes) & (magnitudes != 0), -moves, moves),
            )
        if "weights" in primals:
            where = both(where, primals["weights"].astype(bool))
        ties = jnp.concatenate([results["lower_bits"], results["upper_bits"]], -1)
        means = tie_means(moves, bits, ties, where=where, axes=parameters["axes"])
        lower, upper = (jnp.where(jnp.isnan(values), 0, half) for half in jnp.split(means, 2, -1))
        terms.append((1 - weight) * lower + weight * upper)
        pushed["slope"] = weight_slope * (upper - lower)
    if tangents["q"] is not None:
        q_tangent = tangents["q"].squeeze(-1).astype(weight.dtype)
        terms.append(results["slope"] * q_tangent)
        pushed["weight"] = weight_slope * q_tangent
    if terms and jnp.issubdtype(values.dtype, jnp.floating):
        pushed["values"] = sum(terms[1:], terms[0]).astype(values.dtype)
    return results, pushed


def _keys(x: jax.Array, absolute: bool) -> jax.Array:
    """As KeyCodec has them."""
    bits = x.view(unsigned(x.dtype))
    last = bits.dtype.type(np.iinfo(bits.dtype).max)
    low_bits = last >> 1
    if jnp.issubdtype(x.dtype, jnp.floating):
        keys = jnp.where((bits > low_bits) & (not absolute), ~bits, bits | ~low_bits)
        return jnp.where(bits & low_bits > np.array(np.inf, x.dtype).view(bits.dtype), last, keys)
    if jnp.issubdtype(x.dtype, jnp.unsignedinteger):
        return bits
    return jnp.minimum(bits, -bits) if absolute else bits ^ ~low_bits


def _by_sorting(call: Call, x: Any, q: Any, where: Any = None, **parameters: Any) -> Arrays:
    keys = _keys(x, parameters["absolute"])
    if where is None:
        elements = jnp.full((1,) * x.ndim, call.slice_length)
    else:
        keys = jnp.where(where, keys, keys.dtype.type(np.iinfo(keys.dtype).max))
        elements = jnp.broadcast_to(where, call.loop).sum(call.axes, keepdims=True)
    results = _look_up(
        x=jax.lax.sort(as_rows(keys, call.loop, call.axes), is_stable=False).view(x.dtype),
        elements=elements.squeeze(call.axes)[..., None],
        q=q.squeeze(call.axes)[..., None, :, :],
        **parameters | {"axes": (-1,)},
    )
    return {own.name: results[own.name].reshape(own.shape) for own in call.results}


def _sorting_if_quicker(call: Call) -> Callable[..., Arrays] | None:
    count, slices = call["quantiles"], call.slice_count
    if call.buffers("weights") or not isinstance(math.prod(call.loop) * count, int):
        return None
    batches = 2 * count / _native.constants["most_targets"]
    is_quicker = 0 not in call.loop and batches > _BATCHES_PER_SORT * min(slices, _MOST_SLOWDOWN)
    return functools.partial(_by_sorting, call) if is_quicker else None


def _effort(call: Call) -> Effort:
    ranks, key_bits = 2 * call["quantiles"], 8 * call["T"].itemsize

    def most_steps(bin_bits: int) -> int:
        # Each pass settles this many bits of a key, even if all ranks have windows of their own.
        search: int = math.ceil(key_bits / (bin_bits - (ranks - 1).bit_length()))
        if call.buffers("weights"):
            return 1 + search
        # 8-bit keys are never sampled. Others may take a sample's search, and then a partition.
        return search if key_bits == 8 else 2 * search + 1

    return Effort(ranks, min(call["T"].itemsize ** 2, 5), most_steps)


_look_up = Op(
    "quantile_look_up",
    dataclasses.replace(
        _SIGNATURE, operands=[*_SIGNATURE.operands, Operand("elements")], workspace=None
    ),
)
quantiles = statistic_op("quantile", _SIGNATURE, _effort)
quantiles.define_jvp(_jvp)
quantiles.define_program(_sorting_if_quicker)
