"""Host memory that frees itself the way it was allocated, and a pool of it."""

import collections
import contextlib
import math
import os
import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jax_gpuops._system import driver

_ALIGNMENT = 4096
# The pool keeps no more idle memory than this share of the machine's.
_IDLE_SHARE = 1 / 16


def _physical_bytes() -> int:
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


class Block:
    """Bytes pinned through the context of GPU `ordinal`, or ordinary ones if that is None."""

    def __init__(self, size: int, ordinal: int | None) -> None:
        self.size = size
        # Pinning touches every page, so the kernel might end the process instead of refusing.
        if size > _physical_bytes():
            raise MemoryError(f"{size} bytes are more than this machine's memory")
        if ordinal is None:
            self._storage = np.empty(size + _ALIGNMENT, np.uint8)
            self.address = -(-self._storage.ctypes.data // _ALIGNMENT) * _ALIGNMENT
            return
        system = driver.get()
        try:
            self.address = system.allocate(ordinal, max(size, 1))
        except MemoryError:
            _idle.clear()
            self.address = system.allocate(ordinal, max(size, 1))
        # Views may be in use until the interpreter is gone, and then the system frees it.
        weakref.finalize(self, system.free, ordinal, self.address).atexit = False


class _Lease:
    """The base of an array, which NumPy keeps alive as long as any view of it."""

    def __init__(self, block: Block, size: int) -> None:
        self.block = block
        self.__array_interface__ = {
            "version": 3,
            "data": (block.address, False),
            "shape": (size,),
            "typestr": "|u1",
        }


# A block comes back from a finalizer, which may interrupt any code on any thread. So there is no
# lock, and each change is one atomic operation of the deque.
_idle: collections.deque[Block] = collections.deque()


def _give_back(block: Block) -> None:
    _idle.append(block)
    with contextlib.suppress(IndexError):
        while sum(each.size for each in _idle.copy()) > _IDLE_SHARE * _physical_bytes():
            _idle.popleft()


def _take(size: int, ordinal: int) -> Block:
    # Eight sizes to an octave let similar requests share blocks.
    step = max(_ALIGNMENT, 1 << max(size.bit_length() - 4, 0))
    size = -(-size // step) * step
    for block in _idle.copy():
        if block.size == size:
            with contextlib.suppress(ValueError, IndexError, RuntimeError):
                _idle.remove(block)
                return block
    return Block(size, ordinal)


def empty(shape: tuple[int, ...], dtype: Any, ordinal: int | None, *, pooled: bool) -> NDArray[Any]:
    """A pooled array's memory is used again once its last view has died."""
    size = math.prod(shape) * dtype.itemsize
    if pooled and ordinal is not None:
        lease = _Lease(_take(size, ordinal), size)
        weakref.finalize(lease, _give_back, lease.block).atexit = False
    else:
        lease = _Lease(Block(size, ordinal), size)
    array: NDArray[Any] = np.asarray(lease).view(dtype).reshape(shape)
    return array
