"""The ops that count the elements in each bin, or give each element its bin."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    as_axes,
)
from jax_gpuops._core.call import Call
from jax_gpuops._core.indexing import replicated
from jax_gpuops._core.inputs import with_rank
from jax_gpuops._core.scalars import floats_operand
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.histogram.bins import Bins
from jax_gpuops._ops.order.statistics import DATA
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard


def _workspace_bytes(call: Call) -> Any:
    has_edges = call["makes_edges"] or bool(call.buffers("given_edges"))
    table_bytes = has_edges * (call["bins"] + 1) * max(call["T"].itemsize, 4)
    return call.slice_count * (_native.constants["binning_bytes"] + table_bytes) + 16


def _number_dtype(call: Call) -> Any:
    return np.uint16 if isinstance(call["bins"], int) and call["bins"] < 2**16 - 1 else np.uint32


def _sum_over_shards(shard: Shard, **arguments: Any) -> Arrays:
    if arguments["numbers"]:
        return _histogram(**arguments)
    results = _histogram(**arguments | shard.padding)
    return results | {"counts": shard.sum(results["counts"])}


# `axes` are all but the mapped dimensions.
_histogram: Op = Op(
    "histogram",
    Signature(
        [
            *DATA,
            Operand("given_edges", core=("edge_count",), optional=True),
            Operand("range", core=(2, "range_words"), optional=True),
            Operand("extremes", core=(2,), optional=True),
        ],
        [
            Result("counts", "count_dtype", ("bins",), reduced=True, when="counts"),
            Result("numbers", _number_dtype, when="numbers"),
            Result("edges", "dtype", (lambda call: call["bins"] + 1,), True, when="makes_edges"),
        ],
        {
            "axes": tuple,
            "bins": int,
            "absolute": bool,
            "counts": bool,
            "numbers": bool,
            "makes_edges": bool,
            "count_dtype": np.dtype,
            "spacing_type": int,
            "edge_type": int,
            "dtype": np.dtype,
        },
        workspace=_workspace_bytes,
        skips_padding=True,
    ),
    _sum_over_shards,
)
_histogram.define_constant()


def _greatest_of_shards(shard: Shard, **arguments: Any) -> Arrays:
    return {"extremes": shard.gather(_extremes(**arguments | shard.padding)["extremes"]).max(0)}


_extremes: Op = Op(
    "histogram_extremes",
    Signature(
        DATA,
        [Result("extremes", lambda call: f"u{max(call['T'].itemsize, 4)}", (2,), reduced=True)],
        {"axes": tuple, "absolute": bool},
        skips_padding=True,
    ),
    _greatest_of_shards,
)


def _run(x: jax.Array, where: Any, bins: Bins, dtype: Any, **others: Any) -> Any:
    results = _histogram(
        x=x,
        where=None if dtype is None else with_rank(where, x.ndim),
        axes=as_axes(None, x.ndim),
        bins=bins.size,
        counts=dtype is not None,
        numbers=dtype is None,
        count_dtype=dtype or np.int32,
        makes_edges="range" in others or "extremes" in others,
        **bins.types._asdict(),
        **others,
    )
    return {
        name: own if name == "numbers" else own.squeeze(tuple(range(x.ndim)))
        for name, own in results.items()
    }


def count_integers(x: jax.Array, where: Any, length: Any, dtype: Any) -> Any:
    return _run(x, where, Bins(length), dtype, absolute=False)["counts"]


def binned(
    a: jax.Array, where: Any, values: Any, bins: Bins, absolute: bool, dtype: Any = None
) -> tuple[Any, Any]:
    """The counts in that dtype, and the edges.

    With no dtype it gives each element's bin, whatever `where` says, and for none a higher number.
    """
    if bins.are_given:
        edges = compared = jax.lax.stop_gradient(replicated(values))
        if jnp.issubdtype(a.dtype, jnp.floating) and edges.dtype.itemsize == 8:
            # Floats are compared with float64s, which do not hold every integer.
            compared = edges.astype(np.float64)
        spacing = {"given_edges": with_rank(compared, a.ndim + 1)}
    elif values is None:
        axes = as_axes(None, a.ndim)
        spacing = _extremes(x=a, where=with_rank(where, a.ndim), axes=axes, absolute=absolute)
    else:
        spacing = {"range": floats_operand(values, a.ndim)}
    results = _run(a, where, bins, dtype, absolute=absolute, **spacing)
    found = results["numbers" if dtype is None else "counts"]
    if not bins.are_checked:
        nothing = jnp.full_like(found, bins.size if dtype is None else 0)
        found = jnp.where((edges[:-1] <= edges[1:]).all(), found, nothing)
    return found, edges if bins.are_given else results["edges"]
