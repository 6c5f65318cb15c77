"""NVSHMEM's life in this process: its start, its heap and its end.

Those calls are collective, and NVSHMEM hangs or exits if one goes wrong. So the processes first
agree on each through JAX's coordinator.
"""

import atexit
import collections
import contextlib
import functools
import itertools
import os
import sys
from typing import Any

import jax
import numpy as np

from jax_gpuops import placement
from jax_gpuops._core import extension, symmetric
from jax_gpuops._core.symmetric import SymmetricBuffer
from jax_gpuops._system import binding, coordinator, driver, nvshmem_host
from jax_gpuops._system.text import mebibytes

# NVSHMEM's defaults: the step in which the heap grows, and its size where it cannot.
_GROWTH = 2**29
_FIXED_HEAP = 2**30
_ALIGNMENT = 512
# Peers that meet the same exception need no longer than this to arrive.
_PATIENCE_AFTER_AN_EXCEPTION = 10


class Heap:
    """Making one starts NVSHMEM."""

    def __init__(self, allow_shared: bool, timeout: float) -> None:
        self._timeout = timeout
        claims = coordinator.agree("nvshmem.initialize()", timeout, lambda: _claim(allow_shared))
        (self._ordinal,) = binding.ordinals or ()
        self._library = nvshmem_host.get()
        self._sharers = _sharers(claims)
        self._numbers = itertools.count(symmetric.STAGE._number)
        self._addresses: dict[int, int] = {}
        # A gap in the heap is known to have this many bytes.
        self._gap = 0

        rank = jax.process_index()
        unique_id = coordinator.agree("NVSHMEM's unique id", timeout, self._prepare)[0]
        with driver.get().current(self._ordinal):
            coordinator.agree(
                "NVSHMEM's start",
                timeout,
                lambda: self._library.start(bytes.fromhex(unique_id), rank, len(claims)),
            )
            self._library.attach(symmetric.FAULT._number)
            symmetric.live = {symmetric.FAULT._number, self._allocate(symmetric.STAGE.nbytes)}
        # After JAX's own, so it runs while there still is a coordinator.
        atexit.register(self._stop)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> SymmetricBuffer:
        size = SymmetricBuffer(shape, dtype, 0).nbytes
        growth = 0 if _aligned(size) <= self._gap else -(-_aligned(size) // _GROWTH) * _GROWTH
        jax.effects_barrier()
        with self._together(f"nvshmem.empty({shape}, {dtype})", growth):
            number = self._allocate(size)
        self._gap -= 0 if growth else _aligned(size)
        # No peer may put into it before that.
        clear = functools.partial(driver.get().clear, self._ordinal, self._addresses[number], size)
        coordinator.agree("the zeroing of a buffer", self._timeout, clear)
        symmetric.require_running("empty").add(number)
        return SymmetricBuffer(shape, dtype, number)

    def free(self, buffer: SymmetricBuffer) -> None:
        number = symmetric.number_of("buffer", buffer)
        jax.effects_barrier()
        with self._together(f"nvshmem.free of buffer {number}"):
            symmetric.require_running("free").remove(number)
            self._library.publish(number, 0, 0)
            self._library.free(self._addresses.pop(number))
        self._gap = max(self._gap, buffer.nbytes)

    def _prepare(self) -> str | None:
        self._require_room(_FIXED_HEAP)
        if coordinator.is_on_loopback():
            os.environ.setdefault("NVSHMEM_BOOTSTRAP_UID_SOCK_IFNAME", "lo")
        return None if jax.process_index() else self._library.unique_id().hex()

    def _allocate(self, size: int) -> int:
        if not (address := self._library.allocate(max(size, 1))):
            raise MemoryError(
                f"NVSHMEM's heap has no room for {mebibytes(size)}. Free a buffer, or raise "
                "NVSHMEM_SYMMETRIC_SIZE, which limits the heap on GPUs where it cannot grow."
            )
        self._addresses[number := next(self._numbers)] = address
        self._library.publish(number, address, size)
        return number

    def _require_room(self, size: int) -> None:
        needed, free = size * self._sharers, driver.get().free_bytes(self._ordinal)
        if needed > free:
            raise MemoryError(
                f"NVSHMEM's heap needs {mebibytes(needed)} more, but GPU {self._ordinal} has "
                f"{mebibytes(free)} free beside XLA's pool. Lower XLA_PYTHON_CLIENT_MEM_FRACTION."
            )

    def _together(self, call: str, growth: int = 0) -> contextlib.AbstractContextManager[None]:
        """NVSHMEM's own barrier in such a call must not meet one that is still queued."""

        def check() -> None:
            driver.get().synchronize(self._ordinal)
            self._library.check_puts()
            self._require_room(growth)

        coordinator.agree(call, self._timeout, check)
        return driver.get().current(self._ordinal)

    def _stop(self) -> None:
        if hasattr(sys, "last_value"):
            self._timeout = min(self._timeout, _PATIENCE_AFTER_AN_EXCEPTION)
        symmetric.live = None
        try:
            jax.effects_barrier()
        finally:
            # Alone, NVSHMEM would wait for ever. The driver frees all when the process ends.
            with contextlib.suppress(TimeoutError, RuntimeError), self._together("the exit"):
                self._library.stop()


def _aligned(size: int) -> int:
    return (size // _ALIGNMENT + 1) * _ALIGNMENT


def _claim(allow_shared: bool) -> tuple[str, bool, str]:
    """This process's GPU, whether it would share that, and its release of NVSHMEM."""
    version, ordinals = nvshmem_host.get().version, binding.ordinals or ()
    if not ordinals:
        raise RuntimeError(
            "NVSHMEM needs a GPU, and this process has none. Run `python -m jax_gpuops doctor`."
        )
    if len(ordinals) > 1:
        raise RuntimeError(
            f"NVSHMEM takes one GPU for each process, but this one has {len(ordinals)}. Start a "
            "process for each, or give distributed.initialize a local_rank."
        )
    extension.require_kernels("nvshmem", "cuda")
    try:
        placement.assert_no_stray_contexts()
    except AssertionError as error:
        raise RuntimeError(f"NVSHMEM is not started, because {error}") from None
    return driver.get().gpus()[ordinals[0]].uuid, allow_shared, version


def _sharers(claims: list[Any]) -> int:
    """How many processes are on this one's GPU. Every process raises alike."""
    if len(versions := sorted({version for *_, version in claims})) > 1:
        raise RuntimeError(
            f"the processes have NVSHMEM {' and '.join(versions)}. Install one release everywhere."
        )
    users = collections.defaultdict(list)
    for rank, (uuid, *_) in enumerate(claims):
        users[uuid].append(rank)
    for uuid, ranks in users.items():
        if len(ranks) > 1 and not all(claims[rank][1] for rank in ranks):
            raise RuntimeError(
                f"processes {ranks} are all on {uuid}, where NVSHMEM is slow and limited. Give "
                "each a GPU of its own, or pass allow_shared=True to nvshmem.initialize."
            )
    return len(users[claims[jax.process_index()][0]])
