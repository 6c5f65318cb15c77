"""How many elements lie in each bin?"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    WHOLE_DTYPES,
    Array,
    as_axes,
    as_flag,
    as_integer,
    check_known,
    wide_float,
)
from jax_gpuops._core.call import Call
from jax_gpuops._core.indexing import replicated
from jax_gpuops._core.inputs import as_array, as_data, with_rank
from jax_gpuops._core.isolation import are_known, evaluate_now
from jax_gpuops._core.scalars import as_floats, floats_operand, packed_floats, type_word
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import can_widen, count_dtype, is_wide
from jax_gpuops._ops.order.statistics import DATA
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard

_MOST_BINS = _native.constants["most_bins"]


class _EvenBins(NamedTuple):
    """NumPy spaces the edges in one dtype, and rounds them to another. `dtype` is the result's."""

    spacing_type: int
    edge_type: int
    dtype: Any


_NO_EDGES = _EvenBins(0, 0, np.dtype(np.float32))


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
            Result("counts", "count_dtype", ("bins",), reduced=True),
            Result("edges", "dtype", (lambda call: call["bins"] + 1,), True, when="makes_edges"),
        ],
        {
            "axes": tuple,
            "bins": int,
            "absolute": bool,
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


def _counted(x: jax.Array, where: Any, types: _EvenBins, **others: Any) -> Any:
    results = _histogram(
        x=x,
        where=with_rank(where, x.ndim),
        axes=as_axes(None, x.ndim),
        makes_edges="range" in others or "extremes" in others,
        **types._asdict(),
        **others,
    )
    return jax.tree.map(lambda result: result.squeeze(tuple(range(x.ndim))), results)


@dispatch.jit(3, 4, 5, 6)
def _in_even_bins(
    a: jax.Array, where: Any, ends: Any, bins: Any, types: _EvenBins, absolute: bool, dtype: Any
) -> Any:
    if ends is None:
        axes = as_axes(None, a.ndim)
        spacing = _extremes(x=a, where=with_rank(where, a.ndim), axes=axes, absolute=absolute)
    else:
        spacing = {"range": floats_operand(ends, a.ndim)}
    results = _counted(a, where, types, bins=bins, absolute=absolute, count_dtype=dtype, **spacing)
    return results["counts"], results["edges"]


@dispatch.jit(3, 4, 5)
def _between_edges(
    a: jax.Array, where: Any, edges: jax.Array, is_checked: bool, absolute: bool, dtype: Any
) -> Any:
    edges = compared = jax.lax.stop_gradient(replicated(edges))
    if jnp.issubdtype(a.dtype, jnp.floating) and edges.dtype.itemsize == 8:
        # Floats are compared with float64s, which do not hold every integer.
        compared = edges.astype(np.float64)
    bins = {"given_edges": with_rank(compared, a.ndim + 1), "bins": edges.shape[0] - 1}
    counts = _counted(a, where, _NO_EDGES, absolute=absolute, count_dtype=dtype, **bins)["counts"]
    return counts if is_checked else jnp.where((edges[:-1] <= edges[1:]).all(), counts, 0), edges


@dispatch.jit(2, 3)
def _bincount(x: jax.Array, where: Any, length: Any, dtype: Any) -> Any:
    return _counted(x, where, _NO_EDGES, bins=length, absolute=False, count_dtype=dtype)["counts"]


def _as_bin_count(name: str, value: Any, least: int, expected: str = "an integer") -> Any:
    if jax.export.is_symbolic_dim(value):
        return value
    count = as_integer(name, value, expected)
    if not least <= count <= _MOST_BINS:
        raise ValueError(f"{name} must lie between {least} and {_MOST_BINS}, but is {count}")
    return count


def _as_range(value: Any, unit: Any) -> Array:
    ends = as_floats("range", value, unit)
    if ends.shape != (2,):
        raise ValueError(f"range must be a lower and an upper end, but has shape {ends.shape}")
    if isinstance(ends, np.ndarray) and ends[0] > ends[1]:
        raise ValueError(f"range must not start above its end, but is {ends}")
    return ends


def _even_bins(a: Array, range: Any) -> _EvenBins:
    """Asks NumPy, with ends of the same types. A Python number has none, even under `jit`."""

    def stand_in(end: Any) -> Any:
        if type(end) in (int, float):
            return end if abs(end) < 2**53 else 0.0
        zero = as_array("range", end).dtype.type(0)
        return zero.item() if getattr(end, "weak_type", False) else zero

    given = range if isinstance(range, list | tuple) else [range] * 2
    ends = [a.dtype.type(0)] * 2 if range is None else [*map(stand_in, given)]
    # NumPy moves equal ends apart by halves.
    if all(type(end) is int for end in given) and given[0] == given[1]:
        ends = [0.0, 0.0]
    # It cannot promote every pair of the narrow floats that JAX adds.
    try:
        spacing = np.linspace(ends[0], ends[1], 2).dtype
        edge = np.result_type(*ends, np.empty(1, a.dtype))
    except TypeError:
        spacing, edge = np.dtype(np.float64), wide_float(a.dtype)
    if edge.kind in "iu":
        edge = np.dtype(np.float64)
    is_kept = is_wide(edge) and (can_widen(a) or any(map(is_wide, ends)))
    return _EvenBins(type_word(spacing), type_word(edge), edge if is_kept else np.dtype(np.float32))


def _check_finite(ends: Array, types: _EvenBins) -> None:
    if isinstance(ends, np.ndarray) and not (abs(ends) <= float(np.finfo(types.dtype).max)).all():
        raise ValueError(f"range must be finite in {types.dtype}, but is {ends}")


def _as_edges(value: Any, unit: Any) -> tuple[Array, bool]:
    """Also returns whether they are known, and so have been checked."""
    edges = as_array("bins", value, units=[unit])
    is_known = are_known(edges)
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
    """`numpy.histogram`, with its bins. It compares each element exactly with the edges.

    A bin holds its lower edge, and the last one its upper edge too. NaN is not counted. No gradient
    flows through the result.

    Args:
      a: an array of floats or integers, with any shape and sharding. It may be a masked array.
      bins: the number of equal bins, up to 2^30, or their edges in rising order.
      range: the first and last edge of equal bins, by default the least and greatest finite
        element. It may be traced. If a traced range or edges are invalid, all counts are 0.
      where: bools or integers that broadcast to a, and are true for the elements that count.
      absolute: whether to count `abs(a)`.

    Returns:
      The counts, in JAX's default integer type, and the edges.

    Example:
      >>> print(*jax_gpuops.histogram([0, 1, 2, 2, 4], bins=2))
      [2 3] [0. 2. 4.]
    """
    a, where, unit = as_data("a", a, where)
    ends = None if range is None else _as_range(range, unit)
    options = as_flag("absolute", absolute), count_dtype("a", a.size)
    if getattr(bins, "shape", ()) or (isinstance(bins, Sequence) and not isinstance(bins, str)):
        counts, edges = _between_edges(a, where, *_as_edges(bins, unit), *options)
        return counts, edges
    count, types = (
        _as_bin_count("bins", bins, 1, "an integer or an array of edges"),
        _even_bins(a, range),
    )
    if ends is not None:
        _check_finite(ends, types)
    counts, edges = _in_even_bins(
        a, where, ends if ends is None else packed_floats(ends), count, types, *options
    )
    return counts, edges


def _least_and_greatest(x: Any) -> tuple[Any, Any]:
    return x.min(), x.max()


def bincount(x: ArrayLike, *, length: int | None = None) -> jax.Array:
    """Counts how often each integer from 0 to `length - 1` occurs.

    Args:
      x: an array of integers or bools, with any shape and sharding. It may be a masked array.
      length: up to 2^30. Values outside the range are ignored. If x is not traced, it defaults to
        one more than the largest element, and a negative one raises.

    Returns:
      The counts, in JAX's default integer type.

    Example:
      >>> print(jax_gpuops.bincount([0, 2, 2]))
      [1 0 2]
    """
    (x, where, _), name = as_data("x", x, dtypes=WHOLE_DTYPES), "length"
    if length is None:
        name, length = "one more than x's largest element", 0
        if 0 not in (counted := x if where is None else x[where]).shape:
            check_known("length", counted)
            least, greatest = map(int, evaluate_now(_least_and_greatest, counted))
            if least < 0:
                raise ValueError(
                    f"x must not be negative, but holds {least}; give a length to ignore that"
                )
            length = greatest + 1
    counts: jax.Array = _bincount(
        x, where, _as_bin_count(name, length, 0), count_dtype("x", x.size)
    )
    return counts
