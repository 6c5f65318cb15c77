"""The one door to NVSHMEM's host library. Tests put a fake behind it.

nvshmem4py holds the GIL while it waits for peers, and gives the handlers no C functions.
"""

import ctypes
import functools
import struct
from collections.abc import Sequence

from jax_gpuops import _native
from jax_gpuops._core import extension

# The first that has run with us.
_OLDEST = 3, 4, 5
_WITH_UNIQUE_ID = 1 << 3
_INITIALIZED = 2
_FOR_HANDLERS = "nvshmemx_barrier_all_on_stream", "nvshmemx_culibrary_init"


def _struct(size: int, inner: Sequence[tuple[int, int]] = ()) -> ctypes.Array[ctypes.c_char]:
    """One of the ABI's version 1. It starts with that and its size, as do the structs inside."""
    memory = ctypes.create_string_buffer(size)
    for offset, own in (0, size), *inner:
        struct.pack_into("=i", memory, offset, (1 << 16) + own)
    return memory


class Library:
    """All but the constructor and `unique_id` need the GPU's context to be current."""

    def __init__(self, path: str) -> None:
        self._c = ctypes.CDLL(path)
        self._c.nvshmem_malloc.restype = ctypes.c_void_p
        parts = [ctypes.c_int() for _ in range(3)]
        self._c.nvshmemx_vendor_get_version_info(*map(ctypes.byref, parts))
        self.version = ".".join(str(part.value) for part in parts)
        if tuple(part.value for part in parts) < _OLDEST:
            raise RuntimeError(
                f"{path} is NVSHMEM {self.version}, which is too old. {extension.nvshmem_cure()}"
            )

    def unique_id(self) -> bytes:
        """This starts listening for the peers."""
        identity = _struct(128)
        if self._c.nvshmemx_get_uniqueid(identity):
            raise RuntimeError(
                "NVSHMEM cannot listen for its peers. Name a network interface that they reach in "
                "NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME."
            )
        return identity.raw

    def start(self, unique_id: bytes, pe: int, pes: int) -> None:
        identity = ctypes.create_string_buffer(unique_id, len(unique_id))
        attributes = _struct(144, [(16, 128), (24, 24)])
        self._c.nvshmemx_set_attr_uniqueid_args(pe, pes, identity, attributes)
        failed = self._c.nvshmemx_hostlib_init_attr(_WITH_UNIQUE_ID, attributes)
        # It also reports success if only the bootstrap worked, and then exits at the next call.
        if failed or self._c.nvshmemx_init_status() < _INITIALIZED:
            raise RuntimeError(
                "NVSHMEM does not start. Every pair of GPUs needs peer access or a network that it "
                "supports. NVSHMEM_DEBUG=INFO shows what is missing."
            )

    def allocate(self, size: int) -> int | None:
        """None if the heap is full, where `nvshmem_calloc` would exit."""
        address: int | None = self._c.nvshmem_malloc(ctypes.c_size_t(size))
        return address

    def free(self, address: int) -> None:
        self._c.nvshmem_free(ctypes.c_void_p(address))

    def attach(self, fault: int) -> None:
        """Lets the handlers call it, and make the buffer `fault` (ffi/runtime/cuda/nvshmem.h)."""
        pointers = {name: ctypes.cast(self._c[name], ctypes.c_void_p) for name in _FOR_HANDLERS}
        _native.attach_nvshmem({name: own.value or 0 for name, own in pointers.items()}, fault)

    def check_puts(self) -> None:
        _native.check_puts()

    def publish(self, number: int, address: int, size: int) -> None:
        """Tells the handlers of a buffer, or with the address 0, that it is gone."""
        _native.set_symmetric_buffer(number, address, size)

    def stop(self) -> None:
        _native.detach_nvshmem()
        self._c.nvshmemx_hostlib_finalize()


@functools.cache
def get() -> Library:
    """Loading it makes no context."""
    try:
        from cuda.pathfinder import load_nvidia_dynamic_lib

        path = load_nvidia_dynamic_lib("nvshmem_host").abs_path
    except (ImportError, RuntimeError) as error:
        raise ImportError(f"NVSHMEM was not found. {extension.nvshmem_cure()}") from error
    return Library(path)
