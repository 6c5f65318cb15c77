"""Sorts and searches one device's arrays (ffi/ops/sort/)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Op
from jax_gpuops._sharding.exchange import as_bits

# Scattered reads and writes are quick within so many bytes, which a cache holds.
_CACHED_BYTES = 2**22


def _is_long(length: Any) -> bool:
    return not isinstance(length, int) or length > _native.constants["longest_interleaved_sort"]


def _workspace_bytes(call: Call) -> Any:
    """What a radix sort's passes take turns with, and its counts."""
    if not _is_long(length := call.slice_length):
        return 1
    width = call["T"].itemsize
    spares = min(width - 1, 2 - call["with_sorted"]) * width + 4 * call["carries"] * (width > 1)
    tables = length // _native.constants["least_sort_tile"] + 1 + width
    return (
        call.slice_count * (length * spares + tables * _native.constants["sort_count_bytes"]) + 1024
    )


_sort = Op(
    "sort_slices",
    Signature(
        [Operand("x", "T"), Operand("payload", np.uint32, optional=True)],
        [Result("sorted", "T", when="with_sorted"), Result("carried", "dtype", when="carries")],
        {
            "axes": tuple,
            "descending": bool,
            "ignored_bits": int,
            "with_sorted": bool,
            "carries": bool,
            "dtype": np.dtype,
        },
        workspace=_workspace_bytes,
        broadcasts=False,
    ),
)
_sort.skip_if_unused("with_sorted")

_search = Op(
    "search_table",
    Signature(
        [
            Operand("queries", "T", ("count",)),
            Operand("table", "T", ("length",)),
            Operand("samples", "T", ("sample_count",), optional=True),
        ],
        [Result("places", "dtype", ("count",))],
        {"right": bool, "dtype": np.dtype},
    ),
)


class Sorted(NamedTuple):
    x: jax.Array
    values: list[jax.Array]
    # Where each element has come from, if that was asked for.
    order: Any


def position_dtype(length: Any) -> np.dtype[Any]:
    return np.dtype(np.int64 if isinstance(length, int) and length >= 2**31 else np.int32)


def sort(
    x: jax.Array,
    values: Sequence[jax.Array] = (),
    *,
    axis: int = -1,
    descending: bool = False,
    order_dtype: Any = None,
    ignored_bits: int = 0,
) -> Sorted:
    """Stable. The values have x's shape, and move with it. `axis` counts from the end."""
    options: dict[str, Any] = {"descending": descending, "ignored_bits": ignored_bits}
    if math.prod(x.shape[axis:][1:]) != 1 and _is_long(x.shape[axis]):

        def moved(arrays: Any, *axes: int) -> Any:
            return jax.tree.map(lambda own: as_bits(jnp.moveaxis, own, *axes), arrays)

        rows = sort(*moved((x, values), axis, -1), order_dtype=order_dtype, **options)
        return Sorted(*moved(rows, -1, axis))
    kernel = functools.partial(_sort, x=x, axes=(axis,), with_sorted=True, **options)
    if order_dtype is None and len(values) == 1 and (dtype := values[0].dtype).itemsize <= 4:
        payload = values[0].view(unsigned(dtype)).astype(np.uint32)
        found = kernel(payload=payload, carries=True, dtype=np.uint32)
        return Sorted(found["sorted"], [found["carried"].astype(unsigned(dtype)).view(dtype)], None)
    dtype = order_dtype or position_dtype(x.shape[axis])
    found = kernel(carries=bool(values) or order_dtype is not None, dtype=dtype)
    taken = [take(own, found["carried"], axis) for own in values]
    return Sorted(found["sorted"], taken, None if order_dtype is None else found["carried"])


def take(array: jax.Array, indices: jax.Array, axis: int = -1) -> jax.Array:
    """`jnp.take_along_axis`, which keeps all bits and clips the indices."""
    along = functools.partial(jnp.take_along_axis, mode="clip", wrap_negative_indices=False)
    return as_bits(along, array, indices, axis)


def unsort(order: jax.Array, rows: jax.Array) -> jax.Array:
    """Puts each element of the rows back where a sort has taken it from."""

    @functools.partial(jnp.vectorize, signature="(n),(n)->(n)")
    def scatter(bits: jax.Array, order: jax.Array) -> jax.Array:
        places = jnp.empty_like(bits).at[order]
        return places.set(bits, unique_indices=True, mode="promise_in_bounds")

    def near_first(bits: jax.Array, order: jax.Array) -> Any:
        near = sort(order, [bits], ignored_bits=(length - 1).bit_length() - 8)
        return scatter(*near.values, near.x)

    length, placed = rows.shape[-1], scatter
    if isinstance(length, int) and length * rows.dtype.itemsize > _CACHED_BYTES:
        placed = functools.partial(jax.lax.platform_dependent, cpu=scatter, default=near_first)
    return as_bits(placed, rows, order)


def search(table: jax.Array, queries: jax.Array, right: bool = False, dtype: Any = None) -> Any:
    """Along the last axis of both. The others broadcast."""
    dtype = dtype or position_dtype(table.shape[-1])
    queries = jax.lax.expand_dims(queries, range(table.ndim - queries.ndim))
    samples, step = None, _native.constants["search_sampling"]
    is_known = isinstance(table.size * queries.size, int)
    if (
        is_known
        and table.shape[-1] * table.dtype.itemsize > _CACHED_BYTES
        and step * queries.size > table.size
    ):
        samples = table.view(unsigned(table.dtype))[..., step - 1 :: step].view(table.dtype)
    return _search(table=table, samples=samples, queries=queries, right=right, dtype=dtype)[
        "places"
    ]
