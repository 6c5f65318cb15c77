"""NVSHMEM's barrier, a put, and the read that brings a symmetric buffer back into JAX."""

import functools
import math
import pathlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray

from jax_gpuops import kernels
from jax_gpuops._core import symmetric, widths
from jax_gpuops._core.arguments import (
    ALL_DTYPES,
    INTEGER_DTYPES,
    as_integer,
    check_scalar,
    saturated,
)
from jax_gpuops._core.inputs import as_array, unmasked
from jax_gpuops._core.inputs import read as read_data
from jax_gpuops._core.symmetric import SymmetricBuffer
from jax_gpuops._primitives import dispatch, ordered

_PUT = pathlib.Path(__file__).with_name("put.cu")
# The bytes that a block sends at a time.
_PART = 2**15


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
    data = read_data("x", x, ALL_DTYPES)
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
    pe = _as_index("pe", pe, jax.process_count() - 1)
    offset = _as_index("offset", 0 if offset is None else offset, spare)
    # So three binaries serve all dtypes.
    word = np.dtype(f"u{min(buffer.dtype.itemsize, 4)}")
    _put_kernel()(
        symmetric.view(buffer, word),
        symmetric.STAGE,
        symmetric.FAULT,
        _as_words(x, word),
        pe,
        offset,
        last_offset=spare,
        row=math.prod(buffer.shape[1:]) * buffer.dtype.itemsize // word.itemsize,
    )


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
    """The kernel checks a traced one."""
    if isinstance(value, jax.core.Tracer):
        check_scalar(name, value)
        traced = jnp.asarray(as_array(name, value, INTEGER_DTYPES))
        return saturated(traced, np.dtype(np.int64)) if traced.dtype == np.uint64 else traced
    if not 0 <= (index := as_integer(name, value)) <= last:
        raise ValueError(f"{name} must be from 0 to {last}, but is {index}")
    return index


@dispatch.jit()
def _barrier_all() -> None:
    ordered.call("barrier_all", "nvshmem_barrier_all", {}, {}, {})


@functools.cache
def _put_kernel() -> kernels.Kernel:
    return kernels.cuda(
        "put",
        "symmetric T target[n], symmetric uint8 stage[room], symmetric int64 fault[3], T x[m], "
        "uniform int64 pe, uniform int64 offset ->",
        _PUT,
        static={"last_offset": int, "row": int},
        arguments=f"target, stage, fault, x, pe, offset, last_offset, row, m * sizeof(T), {_PART}",
        grid=f"min(m * sizeof(T) // {_PART} + 1, room // {_PART})",
    )


@dispatch.jit(1)
def _as_words(x: jax.Array, word: np.dtype[Any]) -> jax.Array:
    view = jax.custom_jvp(lambda x: x.ravel().view(word))
    view.defjvp(functools.partial(ordered.refuse_jvp, label="put"))
    words: jax.Array = view(x)
    return words


@dispatch.jit()
def _read(buffer: SymmetricBuffer) -> jax.Array:
    types = {"y": [ShapedArray(buffer.shape, buffer.dtype)]}
    number = symmetric.number_of("buffer", buffer)
    return ordered.call("read", "nvshmem_read", {}, types, {"buffer": number})[0]
