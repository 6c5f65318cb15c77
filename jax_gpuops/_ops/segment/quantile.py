"""Quantiles of the rows that share an id."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import NUMBER_DTYPES, as_choice, as_flag, saturated
from jax_gpuops._core.inputs import with_rank
from jax_gpuops._core.scalars import Floats, floats_operand, packed_floats
from jax_gpuops._core.signature import Operand, Signature
from jax_gpuops._ops.order import quantile_op
from jax_gpuops._ops.order.keys import bits_of_keys, is_nan, to_keys
from jax_gpuops._ops.order.quantile import Fractions, as_fractions
from jax_gpuops._ops.order.ties import tie_totals
from jax_gpuops._ops.segment.arguments import read_segments
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.line import Line, Rows, op_on_rows
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays


def _in_rows(
    rows: Rows, x: Any, ids: Any, q: Any, axes: Any, segments: Any, **parameters: Any
) -> Arrays:
    """Sorts by value, and then on each device by id. A segment's NaNs get an id of their own."""
    ids = 2 * jnp.minimum(ids.astype(np.uint32), jnp.asarray(segments, np.uint32)) + is_nan(x)
    dtype, x = x.dtype, jnp.broadcast_to(to_keys(x, False), ids.shape)
    x, (ids,), _ = rows.sort(rows.of(x), [rows.padded(rows.of(ids), np.uint32(2**32 - 1))])
    ids, (x,), _ = local.sort(ids, [x])
    starts = local.search(ids, jnp.arange(2 * segments + 1, dtype=np.uint32), dtype=rows.dtype)
    own = jnp.diff(starts).reshape(*x.shape[:-1], segments, 2)
    counts = rows.sum(own)

    def fetch(ranks: jax.Array) -> jax.Array:
        if isinstance(rows, Line):
            ranks -= rows.shard.sum_before(own[..., :1, None])
        places = starts[..., :-1:2, None, None] + ranks
        if x.shape[-1] == 0:
            return jnp.zeros_like(places, dtype)
        found = local.take(x, jax.lax.collapse(places, -3)).reshape(places.shape)
        is_own = (ranks >= 0) & (ranks < own[..., :1, None])
        return bits_of_keys(rows.sum(jnp.where(is_own, found, 0)), dtype).view(dtype)

    q = jnp.expand_dims(q.squeeze([axis - 2 for axis in axes]), -3)
    results = quantile_op.of_sorted(
        fetch, counts.sum(-1, rows.dtype), counts[..., 0], q, **parameters
    )
    return {name: rows.as_result(own) for name, own in results.items()}


_quantiles = op_on_rows(
    "segment_quantile",
    Signature(
        [Operand("x", "T"), Operand("ids", np.int32), quantile_op.Q],
        [
            dataclasses.replace(own, core=("segments", "quantiles"), inner=0)
            for own in quantile_op.RESULTS
        ],
        quantile_op.PARAMETERS | {"segments": int},
    ),
    _in_rows,
)


def _jvp(
    primals: Arrays, tangents: Arrays, *, with_neighbors: bool, **parameters: Any
) -> tuple[Arrays, Arrays]:
    results = _quantiles(**primals, with_neighbors=True, **parameters)
    sums, counts, ties = None, None, quantile_op.neighbor_bits(results)
    if 0 in (*ties.shape, *primals["x"].shape):
        return results, {}
    if tangents["x"] is not None:
        flat = tie_totals(
            primals["x"],
            tangents["x"],
            jax.lax.collapse(ties, -2),
            results["weight"].dtype,
            False,
            ids=primals["ids"],
            width=ties.shape[-1],
            axes=parameters["axes"],
        )
        sums, counts = (own.reshape(*own.shape[:-1], *ties.shape[-2:]) for own in flat)
    q = None if tangents["q"] is None else jnp.expand_dims(tangents["q"], -3)
    return results, quantile_op.tangents_of(results, sums, counts, q)


_quantiles.define_jvp(_jvp)


@dispatch.jit(5, 6, 7, 8, 9)
def _arranged(
    data: jax.Array,
    ids: jax.Array,
    rows: Any,
    elements: Any,
    q: Floats,
    q_shape: tuple[int, ...],
    count: Any,
    method: str,
    ignore_nan: bool,
    dtype: Any,
) -> jax.Array:
    ids = saturated(ids, np.dtype(np.int32))
    if rows is not None:
        ids = jnp.where(with_rank(rows, ids.ndim), ids, -1)
    if not ids.ndim:
        data, ids = data[None], ids[None]
    axes = tuple(range(-data.ndim, ids.ndim - data.ndim))
    ids = jax.lax.expand_dims(ids, range(ids.ndim, data.ndim))
    values = _quantiles(
        x=data,
        ids=ids if elements is None else jnp.where(with_rank(elements, data.ndim), ids, -1),
        q=floats_operand(q, data.ndim),
        axes=axes,
        segments=count,
        method=method,
        ignore_nan=ignore_nan,
        absolute=False,
        q_divisor=1.0,
        with_neighbors=False,
        dtype=dtype,
    )["values"]
    values = jnp.moveaxis(values, (-1, -2), (0, 1)).squeeze(axes)
    return values.reshape(q_shape + values.shape[1:]) if q_shape else values.squeeze(0)


def segment_quantile(
    data: ArrayLike,
    segment_ids: ArrayLike,
    q: Fractions,
    num_segments: int | None = None,
    *,
    method: str = "linear",
    ignore_nan: bool = False,
    where: ArrayLike | None = None,
) -> jax.Array:
    """The `quantile` of each segment, with the same bits and the same derivatives.

    Args:
      data: an array of floats or integers whose shape starts with the ids'. It may be masked.
      segment_ids: as for `segment_sum`. So are `num_segments` and `where`.
      q: as for `quantile`. So is `method`.
      ignore_nan: whether to leave NaNs out. If not, any makes its segment's result NaN.

    Returns:
      An array with q's dimensions, one for the segments, and then data's others. An empty segment
      gives NaN, or 0 if the result is an integer.

    Example:
      >>> print(jax_gpuops.segment_quantile([1, 9, 2, 8], [0, 0, 1, 0], [0.5, 1]))
      [[8. 2.]
       [9. 2.]]
    """
    *arrays, count = read_segments(data, segment_ids, num_segments, where, NUMBER_DTYPES)
    fractions, method = as_fractions(q), as_choice("method", method, _native.choices["method"])
    options = (
        method,
        as_flag("ignore_nan", ignore_nan),
        quantile_op.value_dtype(arrays[0], method, False),
    )
    values: jax.Array = _arranged(
        *arrays, packed_floats(fractions), fractions.shape, count, *options
    )
    return values


def segment_median(
    data: ArrayLike,
    segment_ids: ArrayLike,
    num_segments: int | None = None,
    *,
    ignore_nan: bool = False,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Returns `segment_quantile` at 0.5.

    Example:
      >>> print(jax_gpuops.segment_median([1, 9, 2, 8], [0, 0, 2, 0]))
      [ 8. nan  2.]
    """
    return segment_quantile(
        data, segment_ids, 0.5, num_segments, ignore_nan=ignore_nan, where=where
    )
