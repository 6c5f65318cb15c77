"""NVSHMEM's barrier, a put, and the read that brings a symmetric buffer back into JAX."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_gpuops._core import symmetric, widths
from jax_gpuops._core.arguments import (
    COMPLEX_DTYPES,
    INTEGER_DTYPES,
    WITH_BOOL,
    as_integer,
    check_scalar,
    saturated,
)
from jax_gpuops._core.inputs import as_array, unmasked
from jax_gpuops._core.inputs import read as read_data
from jax_gpuops._core.symmetric import SymmetricBuffer
from jax_gpuops._primitives import dispatch, ordered

DTYPES = WITH_BOOL | COMPLEX_DTYPES


def barrier_all() -> None:
    """Has this GPU wait until every PE has come here, and all their earlier puts have arrived.

    It is queued on XLA's stream, and has no timeout.

    Example:
      >>> jax_gpuops.nvshmem.barrier_all()
    """
    symmetric.require_running("barrier_all")
    _barrier_all()


def put(buffer: SymmetricBuffer, x: Any, pe: Any, *, offset: Any = None) -> None:
    """Copies `x` into a PE's `buffer`. That PE may read it after the next `barrier_all`.

    Args:
      buffer: from `empty`.
      x: this GPU's array, of the buffer's dtype and shape. In `shard_map` that is the shard.
      pe: the process index of the PE, which may be this one. It may be traced.
      offset: where `x` starts along the buffer's first axis, and then `x` may be shorter. It may be
        traced.

    Example:
      >>> from jax_gpuops import nvshmem
      >>> inbox = nvshmem.empty(3, np.int32)
      >>> right = (nvshmem.my_pe() + 1) % nvshmem.n_pes()
      >>> jax_gpuops.nvshmem.put(inbox, np.int32([7, 8]), right, offset=1)
      >>> nvshmem.barrier_all()
      >>> print(nvshmem.read(inbox))
      [0 7 8]
    """
    symmetric.number_of("buffer", buffer)
    data = read_data("x", x, DTYPES)
    if data.unit is not None:
        raise TypeError("x has a unit, which would be lost; pass its value")
    x = unmasked("x", data)
    if x.dtype != buffer.dtype:
        raise TypeError(f"x must have the buffer's dtype {buffer.dtype}, not {x.dtype}")
    spare = buffer.shape[0] - x.shape[0] if x.ndim and buffer.shape and offset is not None else 0
    if spare < 0 or buffer.shape != tuple(n + spare * (i == 0) for i, n in enumerate(x.shape)):
        raise ValueError(
            f"x must have the buffer's shape {buffer.shape}, or with an offset fewer rows of it, "
            f"but has {x.shape}"
        )
    place = (
        _as_index("pe", pe, jax.process_count() - 1),
        _as_index("offset", 0 if offset is None else offset, spare),
    )
    if all(isinstance(each, int) for each in place):
        _put(buffer, x, None, place, spare)
    else:
        _put(buffer, x, place, (0, 0), spare)


def read(buffer: SymmetricBuffer) -> jax.Array:
    """Returns a copy of this PE's `buffer`, which later puts do not change.

    Example:
      >>> print(jax_gpuops.nvshmem.read(jax_gpuops.nvshmem.empty(2, np.float32)))
      [0. 0.]
    """
    symmetric.number_of("buffer", buffer)
    if widths.is_wide(buffer) and not widths.has_x64():
        raise ValueError(f"the buffer is {buffer.dtype}; turn on jax_enable_x64 to read it")
    result: jax.Array = _read(buffer)
    return result


def _as_index(name: str, value: Any, last: int) -> Any:
    """The handler checks a traced one."""
    if isinstance(value, jax.core.Tracer):
        check_scalar(name, value)
        return saturated(jnp.asarray(as_array(name, value, INTEGER_DTYPES)), np.dtype(np.int32))
    if not 0 <= (index := as_integer(name, value)) <= last:
        raise ValueError(f"{name} must be from 0 to {last}, but is {index}")
    return index


@dispatch.jit()
def _barrier_all() -> None:
    ordered.call("barrier_all", "nvshmem_barrier_all", {}, {}, {})


@dispatch.jit(3, 4)
def _put(buffer: SymmetricBuffer, x: Any, traced: Any, known: tuple[int, int], spare: int) -> None:
    operands = {"x": [x], "place": [jnp.array(traced, np.int32)] if traced else []}
    parameters = {
        "buffer": symmetric.number_of("buffer", buffer),
        "pe": known[0],
        "offset": known[1],
        "last_offset": spare,
        "row_bytes": math.prod(buffer.shape[1:]) * buffer.dtype.itemsize,
    }
    ordered.call("put", "nvshmem_put", operands, {}, parameters)


@dispatch.jit()
def _read(buffer: SymmetricBuffer) -> jax.Array:
    types = {"y": [ShapedArray(buffer.shape, buffer.dtype)]}
    number = symmetric.number_of("buffer", buffer)
    return ordered.call("read", "nvshmem_read", {}, types, {"buffer": number})[0]
