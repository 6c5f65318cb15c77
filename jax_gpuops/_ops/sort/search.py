"""Where values belong in a sorted array."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import INTEGER_DTYPES, WITH_BOOL, as_choice
from jax_gpuops._core.inputs import as_array, read, unmasked
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import index_dtype
from jax_gpuops._ops.order.keys import filled, last_key, sort_keys, worst_bits
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.cuts import shares
from jax_gpuops._ops.sort.route import Route, sum_before
from jax_gpuops._ops.sort.sort import as_numbers, sort
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.collectives import row
from jax_gpuops._sharding.exchange import joined
from jax_gpuops._sharding.layout import are_independent
from jax_gpuops._sharding.shard import Shard

_rounded = Op(
    "search_rounding",
    Signature(
        [Operand("queries")],
        [Result("rounded", "dtype"), Result("beyond", np.int8)],
        {"right": bool, "dtype": np.dtype},
    ),
)
_rounded.define_constant()


def rounded(x: jax.Array, dtype: Any, down: bool) -> tuple[jax.Array, jax.Array]:
    """Also gives -1 or 1 where x lies beyond all that the dtype holds."""
    results = _rounded(queries=x, right=down, dtype=dtype)
    return results["rounded"], results["beyond"]


def _by_routing(group: Shard, table: jax.Array, queries: jax.Array, right: bool) -> jax.Array:
    """Each device gets an equal part of the table and the queries, as if those had been merged."""
    shape = jnp.broadcast_shapes(table.shape[:-1], queries.shape[:-1])
    table, queries = (
        jnp.broadcast_to(sort_keys(a), (*shape, a.shape[-1])) for a in (table, queries)
    )
    queries, _, order = local.sort(queries, order_dtype=local.position_dtype(queries.shape[-1]))
    turn, due = 1 if right else -1, table.shape[-1] + queries.shape[-1]
    of_table, of_queries = shares(group, [table, queries][::turn])[::turn]
    route = Route(group, of_queries, queries.shape[-1], due)

    counts = jnp.moveaxis(of_table.sum(-2, keepdims=True), -1, 0)
    before, count = (row(own, group.rank_in_group()) for own in (sum_before(counts, 0), counts))
    part = Route(group, of_table, table.shape[-1], due)(table)
    part = jnp.where(jnp.arange(due) < count, part, last_key(table.dtype))
    places = before + jnp.minimum(local.search(part, route(queries), right), count)
    dtype = local.position_dtype(group.group_size * table.shape[-1])
    return local.unsort(order, route.back()(places.astype(dtype)))


def _in_shards(shard: Shard, table: jax.Array, queries: jax.Array, right: bool) -> Any:
    (of_table,), (of_queries,) = map(shard.core_tilings, ("table", "queries"))
    if (split := of_table.layout[0]) is None:
        return local.search(table, queries, right)
    if (is_real := shard.is_not_padding(of_table)) is not None:
        table = filled(table, is_real, worst_bits(table.dtype, False, False))
    have_same = are_independent(split, *of_queries.layout)
    group = shard.sharing(split, [own for own in of_queries.layout if own and have_same])
    dtype, (length,) = local.position_dtype(split.ways * table.shape[-1]), of_table.shape

    if have_same:
        places = group.sum(local.search(table, queries, right, dtype))
    elif split.ways * queries.size <= table.size:
        of_all = group.sum(local.search(table, joined(group, queries), right, dtype))
        count = queries.shape[-1]
        places = jax.lax.dynamic_slice_in_dim(of_all, group.rank_in_group() * count, count, -1)
    elif split.ways * table.size <= max(queries.size, 4 * split.ways**2):
        places = local.search(joined(group, table), queries, right)
    else:
        places = _by_routing(group, table, queries, right)
    return jnp.minimum(places, length)


def _places(shard: Shard | None, table: Any, queries: Any, right: bool, dtype: Any) -> Arrays:
    rank = table.ndim - 1
    rows = queries.reshape(*queries.shape[:rank], math.prod(queries.shape[rank:]))
    places = (
        _in_shards(shard, table, rows, right) if shard else local.search(table, rows, right, dtype)
    )
    return {"places": [places.astype(dtype).reshape(places.shape[:rank] + queries.shape[rank:])]}


_search = Op(
    "searchsorted",
    Signature(
        [Operand("table", "T", ("length",), splits_core=True), Operand("queries", "T", ...)],
        [Result("places", "dtype", like="queries")],
        {"right": bool, "dtype": np.dtype},
    ),
    _places,
)
_search.define_program(lambda call: functools.partial(_places, None))


@dispatch.jit(2, 3, 4)
def _searched(a: jax.Array, v: jax.Array, right: bool, dtype: Any, sorts: bool) -> jax.Array:
    a, v, beyond = as_numbers(sort(a) if sorts else a), as_numbers(v), None
    if a.size == 0:
        return jnp.zeros_like(v, dtype)
    if v.dtype != a.dtype:
        v, beyond = rounded(v, a.dtype, right)
    places: jax.Array = _search(table=a, queries=v, right=right, dtype=dtype)["places"][0]
    if beyond is None:
        return places
    return jnp.where(beyond == 0, places, (beyond > 0).astype(dtype) * jnp.asarray(a.size, dtype))


def searchsorted(
    a: ArrayLike,
    v: ArrayLike,
    side: str = "left",
    sorter: ArrayLike | None = None,
    *,
    method: str = "scan",
) -> jax.Array:
    """`jnp.searchsorted`: how many elements of a come before each of v.

    Either or both may be sharded. If their dtypes differ, the numbers are compared exactly.

    Args:
      a: a vector of floats, integers or bools, in the order of `sort`.
      v: an array of any shape.
      side: with "right", equal elements count too.
      sorter: indices that sort a, if it is not sorted. Following them would gather a sharded a, so
        it is sorted anew instead.
      method: one of JAX's. It changes nothing.

    Returns:
      Integers with v's shape and sharding.

    Example:
      >>> print(jax_gpuops.searchsorted([1, 2, 2, 5], [2, 2.5, 9], side="right"))
      [3 3 4]
    """
    as_choice("method", method, ("scan", "scan_unrolled", "sort", "compare_all"))
    right, data = as_choice("side", side, ("left", "right")) == "right", read("a", a, WITH_BOOL)
    a, v = unmasked("a", data), as_array("v", v, WITH_BOOL, [data.unit])
    if a.ndim != 1:
        raise ValueError(f"a must have one dimension, but has shape {a.shape}; use jax.vmap")
    shape = a.shape if sorter is None else as_array("sorter", sorter, INTEGER_DTYPES).shape
    if shape != a.shape:
        raise ValueError(f"sorter must have a's shape {a.shape}, but has {shape}")
    dtype = index_dtype("a", a.size, signed=True)
    places: jax.Array = _searched(a, v, right, dtype, sorter is not None)
    return places
