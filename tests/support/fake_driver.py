"""A machine with several GPUs, behind the interface of jax_gpuops._system.driver."""

import contextlib
import ctypes
import threading

import numpy as np

from jax_gpuops._system import driver


class FakeDriver:
    """`visible` lists the physical GPUs that CUDA shows. JAX's CPU device i acts as ordinal i."""

    problem = None

    def __init__(self, visible=(0, 1, 2, 3), contexts=(), running=None, host_pids=True):
        self.visible, self.contexts, self.host_pids = visible, set(contexts), host_pids
        self.running = {} if running is None else running
        self.blocks, self.limit, self.allocations, self.copies = {}, 2**40, 0, []
        self.room = 2**36
        self._lock = threading.RLock()

    def install(self):
        driver.get = lambda: self
        return self

    def install_beside_jax_on_the_cpu(self):
        """Ranks then choose among these GPUs, although JAX_PLATFORMS keeps JAX off any real one."""
        driver.is_wanted = lambda: True
        return self.install()

    def cuda_version(self):
        return 13, 0

    def release(self):
        return "580.1"

    def gpus(self):
        return [driver.Gpu(i, f"GPU-{own}", "Fake") for i, own in enumerate(self.visible)]

    def ordinal_of(self, device):
        return device.id

    def has_primary_context(self, ordinal):
        return ordinal in self.contexts

    def processes(self):
        pairs = {f"GPU-{gpu}": self.running.get(gpu, []) for gpu in range(4)}
        return {uuid: [driver.Process(*pair) for pair in own] for uuid, own in pairs.items()}

    def has_host_pids(self):
        return self.host_pids

    def free_bytes(self, ordinal):
        return self.room

    def clear(self, ordinal, address, size):
        self.contexts.add(ordinal)

    def synchronize(self, ordinal):
        self.contexts.add(ordinal)

    def current(self, ordinal):
        return contextlib.nullcontext(self.contexts.add(ordinal))

    def pinned_bytes(self):
        return sum(block.size for block in list(self.blocks.values()))

    def allocate(self, ordinal, size):
        with self._lock:
            if self.pinned_bytes() + size > self.limit:
                raise MemoryError("cuMemHostAlloc failed")
            self.contexts.add(ordinal)
            self.allocations += 1
            block = np.empty(size, np.uint8)
            self.blocks[block.ctypes.data] = block
            return block.ctypes.data

    def free(self, ordinal, address):
        del self.blocks[address]

    def is_pinned(self, ordinal, address):
        return any(0 <= address - start < own.size for start, own in list(self.blocks.items()))

    def copy(self, ordinal, target, source, size):
        assert self.is_pinned(ordinal, target) or self.is_pinned(ordinal, source)
        self.copies.append((ordinal, size))
        ctypes.memmove(target, source, size)
