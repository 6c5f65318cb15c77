"""Sums over the elements that tie with each of a slice's quantiles, for their derivatives.

Elements are compared as bits, since XLA may flush subnormals.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.inputs import both
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.statistics import as_rows
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard

# So few are compared with each element in one fused pass. More are searched for.
_MOST_COMPARED = 4

_GROUPS = (
    Operand("bits", "U"),
    Operand("where", bool, optional=True),
    Operand("ids", np.int32, optional=True),
    Operand("ties", "U", ("groups",)),
)
# With ids, each segment has `width` of the ties. Without, that is 0.
_PARAMETERS = {"axes": tuple, "width": int}


def _bisect(table: jax.Array, rows: jax.Array, bits: jax.Array) -> jax.Array:
    """`jnp.searchsorted` in each element's own row."""

    def halve(place: jax.Array, step: Any) -> tuple[jax.Array, None]:
        is_beyond = table.at[rows, place + (step - 1)].get(mode="clip") < bits
        return place + is_beyond * step, None

    def search(unroll: bool) -> jax.Array:
        steps = 2 ** np.arange((table.shape[1] - 1).bit_length(), dtype=np.int32)[::-1]
        return jax.lax.scan(halve, jnp.zeros_like(bits, np.int32), steps, unroll=unroll)[0]

    # XLA fuses unrolled levels on a GPU. On the CPU it would keep an array for each.
    places: jax.Array = jax.lax.platform_dependent(
        cpu=lambda: search(False), default=lambda: search(True)
    )
    return places


def _sums(
    moves: jax.Array,
    bits: jax.Array,
    ties: jax.Array,
    axes: tuple[int, ...],
    width: int,
    where: Any = True,
    ids: Any = 0,
) -> jax.Array:
    shapes = moves.shape, bits.shape, ties.shape[:-1], jnp.shape(where), jnp.shape(ids)
    shape = jnp.broadcast_shapes(*shapes)
    kept, groups = [1 if i - len(shape) in axes else n for i, n in enumerate(shape)], ties.shape[-1]
    if not width and (not isinstance(groups, int) or groups <= _MOST_COMPARED):
        own = jnp.where((bits[..., None] == ties) & jnp.expand_dims(where, -1), moves[..., None], 0)
        return own.sum([axis - 1 for axis in axes], moves.dtype, keepdims=True)

    def of_slice(moves: Any, bits: Any, where: Any, ids: Any, ties: Any) -> Any:
        ties = ties.reshape(-1, width or groups)
        table, each = jnp.sort(ties), jax.lax.broadcasted_iota(np.int32, ties.shape, 0)
        place = _bisect(table, ids, bits)
        is_tied = (table.at[ids, place].get(mode="clip") == bits) & where & (ids >= 0)
        place = jnp.where(is_tied, place, table.shape[1])
        sums = jnp.zeros_like(table, moves.dtype).at[ids, place].add(moves, mode="drop")
        return sums[each, _bisect(table, each, ties)].ravel()

    rows = [as_rows(each, shape, axes) for each in (moves, bits, where, ids)]
    rows.append(jnp.broadcast_to(ties, (*kept, groups)).reshape(*rows[0].shape[:-1], groups))
    of_slices = functools.reduce(lambda f, _: jax.vmap(f), rows[0].shape[:-1], of_slice)
    sums: jax.Array = of_slices(*rows)
    return sums.reshape(*kept, groups)


def _spread(amounts: jax.Array, **groups: Any) -> Arrays:
    shapes = amounts.shape[:-1], groups["ties"].shape[:-1]
    shape = jnp.broadcast_shapes(
        *shapes, *(jnp.shape(groups.get(own.name, 0)) for own in _GROUPS[:-1])
    )
    sums, moves = functools.partial(_sums, **groups), jax.ShapeDtypeStruct(shape, amounts.dtype)
    amounts = jnp.broadcast_to(amounts, jax.eval_shape(sums, moves).shape)
    return {"spread": jax.linear_transpose(sums, moves)(amounts)[0]}


def _sums_on_shard(shard: Shard, **arguments: Any) -> Arrays:
    if shard.padding:
        is_real = shard.without_padding(jnp.ones_like(arguments["bits"], bool), "bits")
        arguments["where"] = both(arguments.get("where"), is_real)
    return {"sums": shard.sum(_sums(**arguments))}


_tie_sums = Op(
    "tie_sums",
    Signature(
        [*_GROUPS, Operand("moves", "R")],
        [Result("sums", "R", ("groups",), reduced=True)],
        _PARAMETERS,
    ),
    _sums_on_shard,
)
_tie_spread = Op(
    "tie_spread",
    Signature(
        [*_GROUPS, Operand("amounts", "R", ("groups",))], [Result("spread", "R")], _PARAMETERS
    ),
    lambda shard, **arguments: _spread(**arguments),
)
_tie_sums.define_program(lambda call: lambda **arguments: {"sums": _sums(**arguments)})
_tie_spread.define_program(lambda call: _spread)
_tie_sums.define_linear(
    lambda sums, **groups: {"moves": _tie_spread(amounts=sums, **groups)["spread"]}
)
_tie_spread.define_linear(
    lambda spread, **groups: {"amounts": _tie_sums(moves=spread, **groups)["sums"]}
)


def tie_totals(
    x: jax.Array, tangent: Any, ties: jax.Array, dtype: Any, absolute: bool, **groups: Any
) -> tuple[Any, jax.Array]:
    """For each of a slice's `ties`, the sum of the tangents of the floats that equal it, and their
    number. A tangent of None is zero.
    """
    given = bits = x.view(ties.dtype)
    groups.setdefault("width", 0)
    if absolute:
        bits = bits << 1 >> 1
    # The two zeros tie.
    bits, ties = (jnp.where(each << 1 == 0, 0, each) for each in (bits, ties))
    length = math.prod(bits.shape[axis] for axis in groups["axes"])
    # The counts end up as floats, and need not be exact beyond what int32 holds.
    is_long = isinstance(length, int) and length > np.iinfo(np.int32).max
    one = jnp.ones((1,) * bits.ndim, dtype if is_long else int)
    counts = _tie_sums(moves=one, bits=bits, ties=ties, **groups)["sums"].astype(dtype)
    if tangent is None:
        return None, counts
    moves = tangent.astype(dtype)
    if absolute:
        moves = jnp.where((given != bits) & (bits != 0), -moves, moves)
    return _tie_sums(moves=moves, bits=bits, ties=ties, **groups)["sums"], counts
