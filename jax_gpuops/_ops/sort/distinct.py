"""The op that lists the distinct elements of each slice."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.histogram.ops import count_integers
from jax_gpuops._ops.order.keys import filled, worst_bits
from jax_gpuops._ops.outliers.listing import true_positions
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.line import Line, Rows
from jax_gpuops._ops.sort.route import Route, sum_before
from jax_gpuops._ops.sort.streaks import Streaks
from jax_gpuops._ops.top.pick import pick
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.collectives import constant
from jax_gpuops._sharding.exchange import as_bits, joined

# Longer lists are shared out among the devices, and searching them costs as much as sorting.
_LONGEST_SHORT_LIST = 2**16
# Sorting a sample is a small part of the work for rows of so many elements.
_SAMPLE, _FEWEST_SAMPLED = 2**14, 2**20


def is_long(size: Any) -> bool:
    return isinstance(size, int) and size > _LONGEST_SHORT_LIST


def _listed(rows: Rows, streaks: Streaks, found: local.Sorted, size: Any) -> Arrays:
    """The first streaks that start on this device. Their `counts` add up any sorted values."""
    starts, total = true_positions(streaks.heads, size + 1, rows.dtype)
    starts = jnp.where(jnp.arange(size + 1) < total, starts, streaks.last_end() - rows.offset)
    lists = {"values": local.take(found.x, starts[..., :-1]), "total": total}
    if found.order is not None:
        lists["firsts"] = local.take(found.order, starts[..., :-1])
    for weights in found.values:
        starts = local.take(jnp.cumulative_sum(weights, axis=-1, include_initial=True), starts)
    return lists | {"counts": jnp.diff(starts)}


def _shared_out(line: Line, lists: Arrays, size: int) -> Arrays:
    """Joins the devices' lists, and gives each device an equal part."""
    shard, due = line.shard, -(-size // line.shard.group_size)
    totals = jnp.moveaxis(shard.gather(lists.pop("total").astype(np.int64)), 0, -2)
    ends = jnp.minimum(due * jnp.arange(shard.group_size + 1), size) - sum_before(totals, -2)
    route = Route(shard, jnp.diff(jnp.clip(ends, 0, totals)), lists["values"].shape[-1], due)
    parts = {name: route(own) if size else own for name, own in lists.items()}
    if not is_long(size):
        parts = {name: joined(shard, own)[..., :size] for name, own in parts.items()}
    return parts | {"total": totals.sum(-2)}


def _inverse(rows: Rows, x: jax.Array, equal_nan: bool) -> jax.Array:
    in_order, returned = rows.sort_and_return(rows.of(x))
    return rows.restored(returned(Streaks(rows, in_order, equal_nan).numbers()))


def _sorted_and_listed(
    x: jax.Array, size: Any, with_firsts: bool, equal_nan: bool, length: Any = None
) -> Arrays:
    """Of this device's own rows, up to any `length`."""
    rows = Rows(x.shape[-1:])
    found = rows.sort(x, order_dtype=rows.dtype if with_firsts else None)
    return _listed(rows, Streaks(rows, found.x, equal_nan, length), found, size)


def _of_own(x: jax.Array, size: Any, with_firsts: bool, equal_nan: bool) -> Arrays:
    """If a sample has each of its values twice, it probably has all. Then counting them will do."""
    by_sorting = functools.partial(_sorted_and_listed, x, size, with_firsts, equal_nan)
    is_large = isinstance(x.size * size, int) and x.shape[-1] >= _FEWEST_SAMPLED
    if with_firsts or not equal_nan or not is_large or not 0 < size <= _SAMPLE:
        return by_sorting()
    bits = x.view(unsigned(x.dtype))
    # Multiples of the golden ratio fall into step with no period of the data.
    places = (np.arange(_SAMPLE) * (5**0.5 - 1) / 2 % 1 * x.shape[-1]).astype(np.int64)
    sample = bits.at[..., constant(places)].get(mode="promise_in_bounds").view(x.dtype)
    guess = _sorted_and_listed(sample, size, False, True)

    def counted() -> tuple[Any, Any]:
        is_used = jnp.arange(size) < guess["total"]
        table = filled(guess["values"], is_used, worst_bits(x.dtype, False, False))
        numbers = local.search(table, x)
        count = functools.partial(
            count_integers, where=None, length=size, dtype=guess["counts"].dtype
        )
        is_listed = (local.take(table.view(bits.dtype), numbers) == bits) & (
            numbers < guess["total"]
        )
        return jnp.vectorize(count, signature="(n)->(k)")(numbers), is_listed.all()

    is_likely = (guess["total"] <= size).all() & (guess["counts"] != 1).all()
    counts, has_all = jax.lax.cond(is_likely, counted, lambda: (guess["counts"], False))
    lists: Arrays = jax.lax.cond(has_all, lambda: guess | {"counts": counts}, by_sorting)
    return lists


def _by_routing(line: Line, x: Any, size: int, with_firsts: bool, equal_nan: bool) -> Arrays:
    found = line.sort(line.of(x), order_dtype=line.dtype if with_firsts else None)
    lists = _listed(line, Streaks(line, found.x, equal_nan), found, min(size, line.part))
    return _shared_out(line, lists, size)


def _by_candidates(line: Line, x: Any, size: int, with_firsts: bool, equal_nan: bool) -> Arrays:
    """Each device lists one more than `size` of its own, so that the total tells if all fit."""
    shard, last = line.shard, worst_bits(x.dtype, False, False)
    # Which zero or NaN stands for its kind depends on which comes first.
    with_firsts |= shard.interleaves and jnp.issubdtype(x.dtype, jnp.floating)
    rows, positions = line.packed(x), line.tile[0]
    if shard.padding:
        is_real = positions < line.length
        options = size + 1, with_firsts, equal_nan, is_real.sum(dtype=line.dtype)
        lists = _sorted_and_listed(filled(rows, is_real, last), *options)
    else:
        lists = _of_own(rows, size + 1, with_firsts, equal_nan)

    is_used = jnp.arange(size + 1) < lists["total"]
    firsts = positions[lists.get("firsts", jnp.zeros_like(is_used, line.dtype))]
    firsts, values, counts = (
        joined(shard, each)
        for each in (
            jnp.where(is_used, firsts, line.length),
            filled(lists["values"], is_used, last),
            lists["counts"].astype(line.dtype),
        )
    )
    firsts, (values, counts), _ = local.sort(firsts, [values, counts])
    values, (counts, order), _ = local.sort(values, [counts, firsts])
    merged, used = Rows(values.shape[-1:]), (firsts < line.length).sum(-1, keepdims=True)
    streaks = Streaks(merged, values, equal_nan, used.astype(merged.dtype))
    return _listed(merged, streaks, local.Sorted(values, [counts], order), size)


def _in_rows(rows: Rows, x: jax.Array, size: Any, equal_nan: bool, **wanted: Any) -> Arrays:
    options, first = (size, wanted["with_firsts"], equal_nan), 0
    if not isinstance(rows, Line):
        lists = _of_own(rows.of(x), *options)
    elif (size + 1) * rows.shard.group_size <= rows.part and not is_long(size):
        lists = _by_candidates(rows, x, *options)
    else:
        lists = _by_routing(rows, x, *options)
        first = rows.shard.rank_in_group() * lists["values"].shape[-1] * is_long(size)
    total = lists.pop("total")
    is_used = first + jnp.arange(lists["values"].shape[-1]) < total

    def padded(name: str, array: jax.Array) -> jax.Array:
        least = jnp.zeros_like(array[..., :1]) if name == "counts" else array[..., :1]
        if isinstance(rows, Line) and is_long(size):
            least = as_bits(lambda bits: rows.shard.gather(bits)[0], least)
        own = filled(array, is_used, least)
        return rows.as_result(own if name == "values" else own.astype(wanted["dtype"]))

    results = {name: padded(name, own) for name, own in lists.items()}
    results["total"] = rows.as_result(total.astype(wanted["dtype"])).squeeze(-1)
    if not wanted["with_inverse"]:
        return results

    def by_sorting() -> jax.Array:
        return _inverse(rows, x, equal_nan).astype(wanted["dtype"])

    def by_searching() -> jax.Array:
        table = filled(lists["values"], is_used, worst_bits(x.dtype, False, False))
        return Rows.restored(rows, local.search(table, Rows.of(rows, x), dtype=wanted["dtype"]))

    if is_long(size) or not equal_nan:
        return results | {"inverse": by_sorting()}
    return results | {"inverse": jax.lax.cond((total <= size).all(), by_searching, by_sorting)}


def _on_one_device(call: Call, **arguments: Any) -> Arrays:
    if math.prod(call.loop) == 0:
        return {own.name: jnp.zeros(own.shape, own.dtype) for own in call.results}
    return _in_rows(Rows(call.loop, call.axes), **arguments)


_list = functools.partial(
    Result, core=("size",), reduced=True, spread=lambda call: is_long(call["size"])
)

# As in `jnp.unique`, an unused slot has the first value and its index, and a count of 0. If the
# `total` exceeds the size, it may be too low.
distinct: Op = Op(
    "unique",
    Signature(
        [Operand("x", "T")],
        [
            _list("values", "T"),
            _list("firsts", "dtype", when="with_firsts"),
            _list("counts", "dtype", when="with_counts"),
            Result("inverse", "dtype", when="with_inverse"),
            Result("total", "dtype", reduced=True),
        ],
        {
            "axes": tuple,
            "size": int,
            "equal_nan": bool,
            **dict.fromkeys(["with_firsts", "with_counts", "with_inverse"], bool),
            "dtype": np.dtype,
        },
    ),
    lambda shard, **arguments: _in_rows(Line(shard), **arguments),
)
distinct.define_program(lambda call: functools.partial(_on_one_device, call))


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    """A value moves with the first element that has it."""
    results, x = distinct(**primals, **parameters | {"with_firsts": True}), primals["x"]
    if 0 in (*x.shape, parameters["size"]):
        return results, {}
    places = {"like": x.view(unsigned(x.dtype)), "indices": results["firsts"]}
    moved = pick(**places, moves=tangents["x"], axes=parameters["axes"])["amounts"]
    sharding = jax.typeof(results["values"]).sharding
    return results, {"values": jax.reshard(moved, sharding) if sharding.spec[-1] else moved}


distinct.define_jvp(_jvp)
