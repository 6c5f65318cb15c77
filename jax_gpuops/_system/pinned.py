"""Pinned host memory, and the pool to which it returns.

Freeing it waits for the device, and so can deadlock with a collective that another thread is
launching. So a finalizer frees nothing. Only a call that must allocate does, or `trim`.
"""

import collections
import contextlib
import math
import weakref
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jax_gpuops._system import driver, memory

_ALIGNMENT = 4096
# A call that must allocate leaves no more idle than this share of what the process may use.
_IDLE_SHARE = 1 / 16


class _Block(NamedTuple):
    address: int
    size: int
    # Of the GPU whose context has pinned it.
    ordinal: int


class _Lease:
    """The base of an array, which NumPy keeps alive as long as any view of it."""

    def __init__(self, address: int, size: int) -> None:
        self.__array_interface__ = {
            "version": 3,
            "data": (address, False),
            "shape": (size,),
            "typestr": "|u1",
        }


# A block comes back from a finalizer, which may interrupt any code on any thread. So there is no
# lock, and each change is one atomic operation of the deque.
_idle: collections.deque[_Block] = collections.deque()


def trim(most_bytes: float = 0) -> None:
    """Frees the blocks that have been idle longest."""
    excess = sum(block.size for block in _idle.copy()) - most_bytes
    with contextlib.suppress(IndexError):
        while excess > 0:
            block = _idle.popleft()
            driver.get().free(block.ordinal, block.address)
            excess -= block.size


def _reused(size: int) -> _Block | None:
    for block in _idle.copy():
        if block.size == size:
            with contextlib.suppress(ValueError, IndexError, RuntimeError):
                _idle.remove(block)
                return block
    return None


def _take(size: int, ordinal: int) -> _Block:
    # Eight sizes to an octave let similar requests share blocks.
    step = max(_ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    size = -(-max(size, 1) // step) * step
    if block := _reused(size):
        return block
    # Allocating may wait for the device too, so this adds no new hazard.
    trim(min(_IDLE_SHARE * memory.limit_bytes(), memory.limit_bytes() - size))
    try:
        return _Block(driver.get().allocate(ordinal, size), size, ordinal)
    except MemoryError:
        trim()
        return _Block(driver.get().allocate(ordinal, size), size, ordinal)


def empty(shape: tuple[int, ...], dtype: Any, ordinal: int | None) -> NDArray[Any]:
    """Pinned through the context of GPU `ordinal`, or ordinary if that is None."""
    size = math.prod(shape) * dtype.itemsize
    # Pinning touches every page, so the kernel might end the process instead of refusing.
    if size > memory.limit_bytes():
        raise MemoryError(
            f"{size} bytes are more than the {memory.limit_bytes()} that this process may use"
        )
    if ordinal is None:
        storage = np.empty(size + _ALIGNMENT, np.uint8)
        data = storage[-storage.ctypes.data % _ALIGNMENT :][:size]
    else:
        block = _take(size, ordinal)
        lease = _Lease(block.address, size)
        # Views may be in use until the interpreter is gone, and then the system frees it.
        weakref.finalize(lease, _idle.append, block).atexit = False
        data = np.asarray(lease)
    array: NDArray[Any] = data.view(dtype).reshape(shape)
    return array
