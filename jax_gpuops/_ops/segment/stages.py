"""Reduces the rows of a matrix by id, on one device's arrays (ffi/ops/segment/segment.h)."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.scalars import type_word
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Op
from jax_gpuops._sharding.shard import Shard

REDUCTIONS = _native.choices["segment_reductions"]
# Sorting the ids pays if a row fills several sectors, and the table is too large for a block.
_FEWEST_SORTED_COLUMNS = 16
_MOST_UNSORTED_PLACES = 4096
# The most that the cells and the two scales of a place take, by the bytes of an element.
_PLACE_BYTES = {4: 24, 8: 40}

_ROWS = Operand("data", "T", ("rows", "columns")), Operand("ids", core=("rows",))
_SCALES = Operand("scales", core=("segments", "columns", 1), optional=True)
_COUNTS = Operand("counts", np.uint32, ("segments", "counted_columns"), optional=True)
_RESULT = Result("result", "dtype", ("segments", "columns"))


def _word_bytes(dtype: np.dtype[Any]) -> int:
    return max(dtype.itemsize, 4)


def _adds(call: Call) -> bool:
    """Otherwise its totals are maxima."""
    is_scaled = bool(call.buffers("scales")) or not jnp.issubdtype(call["T"], jnp.floating)
    return is_scaled and call["reduction"] == "sum"


def _cell_dtype(call: Call) -> Any:
    return np.uint64 if _adds(call) else f"u{_word_bytes(call['T'])}"


def _cell_count(call: Call) -> int:
    return 1 + _word_bytes(call["T"]) // 4 if call.buffers("scales") else 1


def _sorting_bytes(call: Call) -> Any:
    """Three lists of the rows, the segments' starts and CUB's scratch, and a row for each chunk."""
    chunks = -(-call["rows"] // _native.constants["segment_chunk"])
    table = chunks * call["columns"] * _PLACE_BYTES[_word_bytes(call["T"])]
    return 12 * call["rows"] + 5 * call["segments"] + 2**16 + table


_accumulate = Op(
    "segment_accumulate",
    Signature(
        [*_ROWS, _SCALES],
        [Result("totals", _cell_dtype, ("segments", "columns", _cell_count))],
        {"segments": int, "reduction": REDUCTIONS},
    ),
)
_finish = Op(
    "segment_finish",
    Signature(
        [Operand("totals", core=("segments", "columns", "cells")), _SCALES, _COUNTS],
        [_RESULT],
        {"reduction": REDUCTIONS, "data_type": int, "dtype": np.dtype},
    ),
)
_sort_and_reduce = Op(
    "segment_sort_and_reduce",
    Signature(
        [*_ROWS, _COUNTS],
        [_RESULT],
        {"segments": int, "reduction": REDUCTIONS, "dtype": np.dtype},
        workspace=_sorting_bytes,
    ),
)


def reduce_rows(
    data: jax.Array, ids: jax.Array, segments: Any, shard: Shard | None, **finishing: Any
) -> Any:
    """`finishing` has the counts, the reduction and the dtype. A shard's group shares the rows."""
    rows = {"data": data, "ids": ids, "segments": segments}
    if not shard and _sorts(data.shape[0], data.shape[1], segments):
        return _sort_and_reduce(**rows, **finishing)["result"]

    def totals(combine: Callable[[Shard, jax.Array], jax.Array], scales: Any) -> Any:
        own = _accumulate(**rows, scales=scales, reduction=finishing["reduction"])["totals"]
        return combine(shard, own) if shard else own

    adds = finishing["reduction"] == "sum"
    scales = totals(Shard.max, None) if adds and jnp.issubdtype(data.dtype, jnp.floating) else None
    table = totals(Shard.sum if adds else Shard.max, scales)
    finished = _finish(totals=table, scales=scales, data_type=type_word(data.dtype), **finishing)
    return finished["result"]


def _sorts(rows: Any, columns: Any, segments: Any) -> bool:
    if not all(isinstance(size, int) for size in (rows, columns, segments)):
        return False
    is_wide = columns >= _FEWEST_SORTED_COLUMNS and segments * columns > _MOST_UNSORTED_PLACES
    return bool(is_wide and rows < 2**31)
