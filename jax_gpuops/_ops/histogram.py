"""How many elements lie in each bin?"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import (
    INTEGER_DTYPES,
    Array,
    as_array,
    as_axes,
    as_flag,
    as_integer,
    index_dtype,
    known_integer,
    wide_float,
)
from jax_gpuops._core.call import Call
from jax_gpuops._core.indexing import replicated
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.scalars import as_floats, floats_operand, packed_floats
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.units import in_unit, unit_of
from jax_gpuops._ops.order.statistics import DATA, as_data, with_rank
from jax_gpuops._sharding.shard import Shard

_MOST_BINS = _native.constants["most_bins"]
_COUNTABLE = INTEGER_DTYPES | {np.dtype(bool)}


def _workspace_bytes(call: Call) -> Any:
    has_edges = call["makes_edges"] or bool(call.buffers("given_edges"))
    table_bytes = has_edges * (call["bins"] + 1) * max(call["T"].itemsize, 4)
    return call.slice_count * (_native.constants["binning_bytes"] + table_bytes) + 16


def _sum_over_shards(shard: Shard, **arguments: Any) -> Arrays:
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
            Result("counts", "index_dtype", ("bins",), reduced=True),
            Result(
                "edges", "edge_dtype", (lambda call: call["bins"] + 1,), True, when="makes_edges"
            ),
        ],
        {
            "axes": tuple,
            "bins": int,
            "absolute": bool,
            "makes_edges": bool,
            "index_dtype": np.dtype,
            "edge_dtype": np.dtype,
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


def _edge_dtype(a: Array) -> np.dtype[Any]:
    if jnp.issubdtype(a.dtype, jnp.floating):
        return wide_float(a.dtype)
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def _counted(name: str, x: jax.Array, bins: Any, absolute: bool = False, **operands: Any) -> Any:
    results = _histogram(
        x=x,
        **operands,
        axes=as_axes(None, x.ndim),
        bins=bins,
        absolute=absolute,
        makes_edges="range" in operands or "extremes" in operands,
        index_dtype=index_dtype(name, x.size),
        edge_dtype=_edge_dtype(x),
    )
    return jax.tree.map(lambda result: result.squeeze(tuple(range(x.ndim))), results)


@dispatch.jit(3, 4)
def _in_even_bins(a: jax.Array, where: Any, ends: Any, bins: Any, absolute: bool) -> Any:
    where = with_rank(where, a.ndim)
    if ends is None:
        spacing = _extremes(x=a, where=where, axes=as_axes(None, a.ndim), absolute=absolute)
    else:
        spacing = {"range": floats_operand(ends, a.ndim)}
    results = _counted("a", a, bins, absolute, where=where, **spacing)
    return results["counts"], results["edges"]


@dispatch.jit(3, 4)
def _between_edges(
    a: jax.Array, where: Any, edges: jax.Array, absolute: bool, is_checked: bool
) -> Any:
    edges = jax.lax.stop_gradient(replicated(edges))
    if jnp.issubdtype(a.dtype, jnp.floating) and edges.dtype.itemsize == 8:
        # Floats are compared with float64s, which do not hold every integer.
        edges = edges.astype(np.float64)
    operands = {"where": with_rank(where, a.ndim), "given_edges": with_rank(edges, a.ndim + 1)}
    counts = _counted("a", a, edges.shape[0] - 1, absolute, **operands)["counts"]
    return counts if is_checked else jnp.where((edges[:-1] <= edges[1:]).all(), counts, 0), edges


@dispatch.jit(1)
def _bincount(x: jax.Array, length: Any) -> Any:
    return _counted("x", x, length)["counts"]


def _as_bin_count(name: str, value: Any, least: int, expected: str = "an integer") -> Any:
    if jax.export.is_symbolic_dim(value):
        return value
    count = as_integer(name, value, expected)
    if not least <= count <= _MOST_BINS:
        raise ValueError(f"{name} must lie between {least} and {_MOST_BINS}, but is {count}")
    return count


def _as_range(value: Any, a: Array, unit: Any) -> Any:
    if value is None:
        return None
    ends = as_floats("range", value, unit)
    if ends.shape != (2,):
        raise ValueError(f"range must be a lower and an upper end, but has shape {ends.shape}")
    if isinstance(ends, np.ndarray):
        if not (abs(ends) <= float(np.finfo(_edge_dtype(a)).max)).all():
            raise ValueError(f"range must be finite in {_edge_dtype(a)}, but is {ends}")
        if ends[0] > ends[1]:
            raise ValueError(f"range must not start above its end, but is {ends}")
    return packed_floats(ends)


def _as_edges(value: Any, unit: Any) -> tuple[Array, bool]:
    """Also returns whether they are known, and so have been checked."""
    is_known = not any(isinstance(own, jax.core.Tracer) for own in jax.tree.leaves(value))
    if isinstance(value, list | tuple | range):
        plain = [in_unit("bins", own, unit) for own in value]
        value = np.asarray(plain) if is_known else jnp.asarray(plain)
    edges = as_array("bins", in_unit("bins", value, unit))
    if edges.ndim != 1 or edges.shape[0] in (0, 1):
        raise ValueError(
            f"bins must be a count, or at least two edges, but has shape {edges.shape}"
        )
    _as_bin_count("the number of bins", edges.shape[0] - 1, 1)
    if is_known and not ((known := jax.device_get(edges))[:-1] <= known[1:]).all():
        raise ValueError(f"bins must be edges in rising order, with no NaN, but is {known}")
    return edges, is_known


def histogram(
    a: ArrayLike,
    bins: ArrayLike | Sequence[ArrayLike] = 10,
    range: ArrayLike | Sequence[ArrayLike] | None = None,
    *,
    where: ArrayLike | None = None,
    absolute: bool = False,
) -> tuple[jax.Array, jax.Array]:
    """`numpy.histogram`. It compares each element exactly with the edges that it returns.

    A bin holds its lower edge, and the last one its upper edge too. NaN is not counted. No gradient
    flows through the result.

    Args:
      a: an array of floats or integers, with any shape and sharding. It may be a masked array.
      bins: the number of equal bins, up to 2^30, or their edges in rising order.
      range: the first and last edge of equal bins, by default the least and greatest finite
        element. It may be traced. If a traced range or edges are invalid, all counts are 0.
      where: bools that broadcast to a, and are True for the elements that count.
      absolute: whether to count `abs(a)`.

    Returns:
      The counts, in JAX's default integer type, and the edges.
    """
    unit, (a, where) = unit_of(a), as_data("a", a, where)
    ends, absolute = _as_range(range, a, unit), as_flag("absolute", absolute)
    is_array = getattr(bins, "ndim", 0) > 0
    if is_array or (isinstance(bins, Sequence) and not isinstance(bins, str)):
        given, is_checked = _as_edges(bins, unit)
        counts, edges = _between_edges(a, where, given, absolute, is_checked)
    else:
        count = _as_bin_count("bins", bins, 1, "an integer or an array of edges")
        counts, edges = _in_even_bins(a, where, ends, count, absolute)
    return counts, edges


def bincount(x: ArrayLike, *, length: int | None = None) -> jax.Array:
    """Counts how often each integer from 0 to `length - 1` occurs. Other values are ignored.

    Args:
      x: an array of integers or bools, with any shape and sharding.
      length: up to 2^30. Outside a trace it defaults to one more than the largest element.

    Returns:
      The counts, in JAX's default integer type.
    """
    x, name = as_array("x", x, _COUNTABLE), "length"
    if length is None:
        name, length = "one more than x's largest element", 0
        if math.prod(x.shape) != 0:
            length = max(known_integer("length", x.max()) + 1, 0)
    counts: jax.Array = _bincount(x, _as_bin_count(name, length, 0))
    return counts
