"""The op behind every quantile, percentile and median."""

import dataclasses
import functools
import math
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order import many_quantiles
from jax_gpuops._ops.order.distributed import Effort, statistic_op
from jax_gpuops._ops.order.statistics import (
    DATA,
    both,
    inexact,
    unsigned,
    wide,
    workspace_bytes,
)
from jax_gpuops._ops.order.ties import tie_means


def value_dtype(dtype: Any, method: str, absolute: bool) -> np.dtype[Any]:
    if method not in _native.choices["discrete_method"] or inexact(dtype) == dtype:
        return inexact(dtype)
    return unsigned(dtype) if absolute else np.dtype(dtype)


def _workspace_bytes(call: Call) -> Any:
    is_many = isinstance(call["quantiles"], int) and call["quantiles"] > many_quantiles.FEW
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
quantiles.define_program(functools.partial(many_quantiles.program_for, quantiles, _look_up))
