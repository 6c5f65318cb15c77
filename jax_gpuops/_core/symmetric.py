"""What ops and users' kernels know of NVSHMEM: whether it runs, and the handle of its memory."""

import dataclasses
import math
from typing import Any

import jax
import numpy as np

# The numbers of the buffers that have not been freed. None while NVSHMEM is not running.
live: set[int] | None = None


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True, eq=False)
class SymmetricBuffer:
    """Memory of one shape on every PE, which peers can write to. `nvshmem.empty` makes it.

    A jitted function may close over it or take it as an argument. Either way it is static.
    """

    __module__ = "jax_gpuops.nvshmem"

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    _number: int = dataclasses.field(repr=False)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __deepcopy__(self, memo: Any) -> "SymmetricBuffer":
        return self

    def __reduce__(self) -> Any:
        raise TypeError("a symmetric buffer lives in one job only; store what nvshmem.read gives")


# What a put uses: the host memory in which it reports a wrong index, and its stage for a network.
FAULT = SymmetricBuffer((3,), np.dtype(np.int64), 1)
STAGE = SymmetricBuffer((2**23,), np.dtype(np.uint8), 2)


def view(buffer: SymmetricBuffer, dtype: np.dtype[Any]) -> SymmetricBuffer:
    """The same memory, as a vector of that dtype."""
    return SymmetricBuffer((buffer.nbytes // dtype.itemsize,), dtype, buffer._number)


def require_running(what: str) -> set[int]:
    if live is None:
        raise RuntimeError(
            f"{what} needs NVSHMEM, which is not running. Call jax_gpuops.nvshmem.initialize() in "
            "every process first."
        )
    return live


def number_of(name: str, buffer: Any) -> int:
    """That under which the handlers know it (ffi/runtime/cuda/nvshmem.h)."""
    if not isinstance(buffer, SymmetricBuffer):
        raise TypeError(
            f"{name} must be a symmetric buffer from jax_gpuops.nvshmem.empty, not "
            f"{type(buffer).__name__}"
        )
    if buffer._number not in require_running(name):
        raise ValueError(f"{name} is a symmetric buffer that has been freed")
    return buffer._number
