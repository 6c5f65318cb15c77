"""Has XLA turn long interleaved slices into rows, for a statistic that takes many passes.

In place, each pass would use only a part of the memory sectors that it fetches.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._primitives.op import Arrays, Op

# A larger array is copied a piece at a time.
_PIECE_BYTES = 2**28
_MOST_PIECES = 16
# So few interleaved slices find the sectors that they share in the cache.
_MOST_IN_PLACE = 7


def program_for(op: Op, call: Call) -> Callable[..., Arrays] | None:
    if not isinstance(math.prod(call.loop), int) or 0 in call.loop:
        return None
    is_long = call.slice_length > _native.constants["longest_held_slice"]
    is_quicker = is_long and call.slice_step > _MOST_IN_PLACE
    return functools.partial(_in_pieces, op, call) if is_quicker else None


def _row_major(piece: jax.Array) -> Any:
    """Otherwise XLA would transpose the whole array, outside the loop."""
    return with_layout_constraint(piece, Layout(tuple(range(piece.ndim))))


def _in_pieces(op: Op, call: Call, **arguments: Any) -> Arrays:
    rank, count = len(call.loop), len(call.axes)
    pieces = min(-(-math.prod(call.loop) * call["T"].itemsize // _PIECE_BYTES), _MOST_PIECES)
    axis = max(range(rank), key=lambda own: min(call.kept[own], max(pieces, 2)))
    width, last = -(-call.kept[axis] // pieces), range(rank - count, rank)

    # The last two pieces may overlap.
    def add_piece(index: Any, results: Arrays) -> Arrays:
        rows = {}
        for own in call.operands:
            piece = arguments[own.name]
            if width < own.loop[axis]:
                piece = _row_major(jax.lax.dynamic_slice_in_dim(piece, index * width, width, axis))
            rows[own.name] = jnp.moveaxis(piece, call.axes, last)
        found = op(**arguments | rows | {"axes": tuple(range(-count, 0))})
        return {
            name: jax.lax.dynamic_update_slice_in_dim(
                whole, _row_major(jnp.moveaxis(found[name], last, call.axes)), index * width, axis
            )
            for name, whole in results.items()
        }

    empty = {own.name: jnp.empty(own.shape, own.dtype) for own in call.results}
    results: Arrays = jax.lax.fori_loop(0, -(-call.kept[axis] // width), add_piece, empty)
    return results
