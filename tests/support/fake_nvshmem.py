"""NVSHMEM without a GPU, behind the interface of jax_gpuops._system.nvshmem_host."""

import itertools

from jax_gpuops._core import extension
from jax_gpuops._system import nvshmem_host


class FakeNvshmem:
    """It notes the collective calls, which must never be made by some processes alone."""

    def __init__(self, version="3.4.5", limit=2**40, log=None):
        self.version, self.limit, self.calls = version, limit, []
        self._log, self._addresses = log or self.calls.append, itertools.count(512, 512)

    def install(self, assign=setattr):
        assign(nvshmem_host, "get", lambda: self)
        assign(extension, "require_kernels", lambda *_: None)
        return self

    def unique_id(self):
        return b"\0id\xff"

    def start(self, unique_id, pe, pes):
        assert unique_id == self.unique_id()
        self._log(f"start {pe} of {pes}")

    def allocate(self, size):
        self._log(f"allocate {size}")
        return next(self._addresses) if size <= self.limit else None

    def free(self, address):
        self._log("free")

    def stop(self):
        self._log("stop")

    def attach(self, fault):
        pass

    def check_puts(self):
        pass

    def publish(self, number, address, size):
        pass
