"""NVSHMEM for a JAX job: symmetric memory, and one-sided ops that keep their order under `jit`.

Each process is one *PE*, as NVSHMEM calls it, and has one GPU. Every process must call
`initialize`, `empty` and `free`, in the same order.
"""

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import DTypeLike

from jax_gpuops._core import symmetric
from jax_gpuops._core.arguments import ALL_DTYPES, as_flag, as_shape, check_dtype, check_timeout
from jax_gpuops._core.symmetric import SymmetricBuffer
from jax_gpuops._one_sided.ops import barrier_all, put, read
from jax_gpuops._system import binding
from jax_gpuops._system.symmetric_heap import Heap

__all__ = [
    "SymmetricBuffer",
    "barrier_all",
    "empty",
    "free",
    "initialize",
    "my_pe",
    "n_pes",
    "put",
    "read",
]

_heap: Heap


def initialize(*, allow_shared: bool = False, timeout: float = 300) -> None:
    """Starts NVSHMEM on the GPU that `distributed.initialize` has bound. It stops at exit.

    If it fails in one process, it raises in all of them.

    Args:
      allow_shared: whether several processes may use one GPU, on which they then take turns.
      timeout: the seconds to wait for the others: here, in `empty` and `free`, and at exit.

    Example:
      >>> jax_gpuops.nvshmem.initialize()
    """
    global _heap
    check_timeout(timeout)
    allow_shared = as_flag("allow_shared", allow_shared)
    if binding.ordinals is None:
        raise RuntimeError(
            "this process is not bound to a GPU yet, so NVSHMEM would start on GPU 0. Call "
            "jax_gpuops.distributed.initialize first, instead of jax.distributed.initialize."
        )
    if symmetric.live is not None:
        raise RuntimeError("NVSHMEM is running already. Call jax_gpuops.nvshmem.initialize once.")
    _heap = Heap(allow_shared, timeout)


def my_pe() -> int:
    """This process's PE, which is `jax.process_index()`.

    Example:
      >>> print(jax_gpuops.nvshmem.my_pe())
      0
    """
    symmetric.require_running("my_pe")
    return jax.process_index()


def n_pes() -> int:
    """The number of PEs, which is `jax.process_count()`.

    Example:
      >>> print(jax_gpuops.nvshmem.n_pes())
      1
    """
    symmetric.require_running("n_pes")
    return int(jax.process_count())


def empty(shape: int | Sequence[int], dtype: DTypeLike) -> SymmetricBuffer:
    """Allocates a buffer of this shape on every PE. It starts as zeros, and lasts until `free`.

    It waits for the GPU and for the other processes, so call it outside `jit`.

    Raises:
      RuntimeError: if the processes disagree about the shape or the dtype.
      MemoryError: if a GPU has no room for it beside XLA's pool.
      TimeoutError: if a process does not come.

    Example:
      >>> print(jax_gpuops.nvshmem.empty((2, 3), np.float32).nbytes)
      24
    """
    symmetric.require_running("empty")
    check_dtype("the buffer", dtype := np.dtype(dtype), ALL_DTYPES)
    return _heap.empty(as_shape(shape), dtype)


def free(buffer: SymmetricBuffer) -> None:
    """Frees a buffer on every PE, once all their queued work is done. Any later use of it raises.

    Example:
      >>> jax_gpuops.nvshmem.free(jax_gpuops.nvshmem.empty(1024, np.uint8))
    """
    symmetric.require_running("free")
    _heap.free(buffer)
