"""The op behind every quantile, percentile and median."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import unsigned, wide_float
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import both
from jax_gpuops._core.signature import Operand, Result, Rule, Signature
from jax_gpuops._ops.order import many_quantiles
from jax_gpuops._ops.order.distributed import Effort, Steps, statistic_op
from jax_gpuops._ops.order.keys import element_dtype
from jax_gpuops._ops.order.statistics import DATA, median_dtype, workspace_bytes
from jax_gpuops._ops.order.ties import tie_totals
from jax_gpuops._primitives.op import Arrays, Op

Q = Operand("q", core=("quantiles", "q_words"))
PARAMETERS = {
    "axes": tuple,
    "method": _native.choices["any_method"],
    "ignore_nan": bool,
    "absolute": bool,
    "q_divisor": float,
    "with_neighbors": bool,
    "dtype": np.dtype,
}


def value_dtype(array: Any, method: str, absolute: bool) -> np.dtype[Any]:
    is_element = method in _native.choices["discrete_method"]
    return element_dtype(array.dtype, absolute) if is_element else median_dtype(array)


def kth_options(dtype: Any, largest: bool, absolute: bool) -> dict[str, Any]:
    """The parameters with which q is a k, and the result the k-th largest or smallest element."""
    return {
        "method": "kth_largest" if largest else "kth_smallest",
        "ignore_nan": True,
        "absolute": absolute,
        "q_divisor": 1.0,
        "with_neighbors": False,
        "dtype": element_dtype(dtype, absolute),
    }


def _workspace_bytes(call: Call) -> Any:
    is_many = isinstance(call["quantiles"], int) and call["quantiles"] > many_quantiles.FEW
    return workspace_bytes(call, 200) if is_many else workspace_bytes(call)


def results_in(bits: Rule, real: Rule) -> list[Result]:
    """Takes the dtypes of the elements' bits, and of the weights and slopes."""
    extras = {"lower_bits": bits, "upper_bits": bits}
    extras |= dict.fromkeys(["weight", "slope", "weight_slope"], real)
    result = functools.partial(
        Result, core=("quantiles",), reduced=True, inner=lambda call: len(call.loop)
    )
    return [
        result("values", "dtype"),
        *(result(*own, when="with_neighbors") for own in extras.items()),
    ]


RESULTS = results_in(
    lambda call: unsigned(call["T"]), lambda call: wide_float(call["T"], call["dtype"])
)
_WANTED = Operand("weights", optional=True), Q
_SIGNATURE = Signature([*DATA, *_WANTED], RESULTS, PARAMETERS, workspace=_workspace_bytes)

_COUNTED = Operand("elements", "I"), Operand("numbers", "I"), *_WANTED
_ranks = Op(
    "quantile_ranks", Signature(_COUNTED, [Result("ranks", "I", ("quantiles", 2))], PARAMETERS)
)
_look_up = Op(
    "quantile_look_up",
    Signature([Operand("x", "T", ("quantiles", 2)), *_COUNTED], RESULTS, PARAMETERS),
)


def of_sorted(
    fetch: Callable[[jax.Array], jax.Array], elements: Any, numbers: Any, q: Any, **parameters: Any
) -> Arrays:
    """The quantiles of sorted slices, each of so many elements, of which so many are not NaN.

    `fetch` maps ranks to elements, with two more dimensions than the slices have.
    """
    counted = {"elements": elements, "numbers": numbers, "q": q, "axes": (), **parameters}
    return _look_up(x=fetch(_ranks(**counted)["ranks"]), **counted)


def neighbor_bits(results: Arrays) -> jax.Array:
    return jnp.concatenate([results["lower_bits"], results["upper_bits"]], -1)


def tangents_of(results: Arrays, sums: Any, counts: Any, q_tangent: Any) -> Arrays:
    """Near its arguments, a quantile is `(1 - weight) * lower + weight * upper`.

    The kernel also gives the bits of those two elements, the weight, and the slopes in q of the
    quantile and of the weight. All their tangents are made of these, so this serves every order.
    `sums` and `counts` are the `tie_totals` of the `neighbor_bits`.
    """
    values, weight, weight_slope = results["values"], results["weight"], results["weight_slope"]
    terms, pushed = [], {}
    if sums is not None:
        means = sums / jnp.maximum(counts, 1)
        lower, upper = (jnp.where(jnp.isnan(values), 0, half) for half in jnp.split(means, 2, -1))
        terms.append((1 - weight) * lower + weight * upper)
        pushed["slope"] = weight_slope * (upper - lower)
    if q_tangent is not None:
        q_tangent = q_tangent.squeeze(-1).astype(weight.dtype)
        terms.append(results["slope"] * q_tangent)
        pushed["weight"] = weight_slope * q_tangent
    if terms and jnp.issubdtype(values.dtype, jnp.floating):
        pushed["values"] = sum(terms[1:], terms[0]).astype(values.dtype)
    return pushed


def _jvp(
    primals: Arrays, tangents: Arrays, *, with_neighbors: bool, **parameters: Any
) -> tuple[Arrays, Arrays]:
    results = quantiles(**primals, with_neighbors=True, **parameters)
    sums, counts, where = None, None, primals.get("where")
    if tangents["x"] is not None:
        if "weights" in primals:
            where = both(where, primals["weights"].astype(bool))
        sums, counts = tie_totals(
            primals["x"],
            tangents["x"],
            neighbor_bits(results),
            results["weight"].dtype,
            parameters["absolute"],
            where=where,
            axes=parameters["axes"],
        )
    return results, tangents_of(results, sums, counts, tangents["q"])


def effort(count: int, key_bytes: int, is_weighted: bool = False) -> Effort:
    """For so many quantiles."""
    ranks = 2 * count

    def most_steps(bin_bits: int) -> int:
        # Each pass settles this many bits of a key, even if all ranks have windows of their own.
        search: int = math.ceil(8 * key_bytes / (bin_bits - (ranks - 1).bit_length()))
        if is_weighted:
            return 1 + search
        # 8-bit keys are never sampled. Others may take a sample's search, and then a partition.
        return search if key_bytes == 1 else 2 * search + 1

    return Effort(ranks, min(key_bytes**2, 5), most_steps)


steps = Steps("quantile", _SIGNATURE)
quantiles = statistic_op(
    steps,
    lambda call: effort(call["quantiles"], call["T"].itemsize, bool(call.buffers("weights"))),
)
quantiles.define_jvp(_jvp)
quantiles.define_program(functools.partial(many_quantiles.program_for, quantiles, of_sorted))
