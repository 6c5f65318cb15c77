"""The one door to the CUDA driver and NVML. Tests put a fake behind it."""

import contextlib
import dataclasses
import functools
import os
import uuid
from collections.abc import Iterator
from typing import Any

import jax

_OUT_OF_MEMORY = 2
_NO_DEVICE = 100
# Linux gives its first PID namespace this inode.
_HOST_PID_NAMESPACE = 0xEFFFFFFC


@dataclasses.dataclass(frozen=True)
class Gpu:
    # CUDA's number for it in this process, after CUDA_VISIBLE_DEVICES. NVML's may differ.
    ordinal: int
    uuid: str
    name: str
    # For a MIG device, the UUID of the GPU that it is part of.
    parent_uuid: str | None = None


@dataclasses.dataclass(frozen=True)
class Process:
    """A process that holds memory on a GPU. None means unknown."""

    pid: int
    memory_bytes: int | None


class Driver:
    """Only the methods from `allocate` on use a context, on the GPU that they name."""

    def __init__(self) -> None:
        # Why a driver that is installed cannot be used.
        self.problem: str | None = None
        self._contexts: dict[int, Any] = {}
        self._cuda: Any = None
        status = _NO_DEVICE
        # The bindings exist on Linux only, and their first call raises if there is no driver.
        with contextlib.suppress(ImportError, RuntimeError):
            from cuda.bindings import driver

            (status,) = driver.cuInit(0)
            self._cuda = driver
        self._has_gpus = status == 0
        if status not in (0, _NO_DEVICE):
            self.problem = self._describe(status)

    def cuda_version(self) -> tuple[int, int] | None:
        """The newest CUDA that the driver supports."""
        if not self._cuda:
            return None
        major, rest = divmod(self._call("cuDriverGetVersion"), 1000)
        return major, rest // 10

    def release(self) -> str | None:
        with _nvml() as nvml:
            return str(nvml.nvmlSystemGetDriverVersion()) if nvml else None
        return None

    def gpus(self) -> list[Gpu]:
        if not self._has_gpus:
            return []
        parents = {}
        with _nvml() as nvml:
            parents = {own: parent for _, own, parent in _nvml_devices(nvml)}
        return [self._gpu(ordinal, parents) for ordinal in range(self._call("cuDeviceGetCount"))]

    def ordinal_of(self, device: Any) -> int | None:
        """None for a JAX device that is not a CUDA GPU."""
        is_cuda = device.platform == "gpu" and self._has_gpus
        return int(device.local_hardware_id) if is_cuda else None

    def has_primary_context(self, ordinal: int) -> bool | None:
        device = self._call("cuDeviceGet", ordinal)
        status, _, active = self._cuda.cuDevicePrimaryCtxGetState(device)
        return None if status else bool(active)

    def processes(self) -> dict[str, list[Process] | None]:
        """By UUID and in NVML's order, for each GPU and MIG device, visible to CUDA or not."""
        found: dict[str, list[Process] | None] = {}
        with _nvml() as nvml:
            for handle, own, _ in _nvml_devices(nvml):
                # It takes privileges to ask about a GPU that MIG has split.
                found[own] = None
                with contextlib.suppress(nvml.NVMLError):
                    running = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
                    found[own] = [Process(each.pid, each.usedGpuMemory) for each in running]
        return found

    def has_host_pids(self) -> bool:
        """Inside a container, NVML may list PIDs that mean nothing here."""
        with contextlib.suppress(OSError):
            return os.stat("/proc/self/ns/pid").st_ino == _HOST_PID_NAMESPACE
        return False

    def allocate(self, ordinal: int, size: int) -> int:
        """Returns the address of host memory that is pinned for every GPU."""
        with self.current(ordinal):
            return int(self._call("cuMemHostAlloc", size, self._cuda.CU_MEMHOSTALLOC_PORTABLE))

    def free(self, ordinal: int, address: int) -> None:
        with self.current(ordinal):
            self._call("cuMemFreeHost", address)

    def is_pinned(self, ordinal: int, address: int) -> bool:
        with self.current(ordinal):
            return not self._cuda.cuMemHostGetFlags(address)[0]

    def copy(self, ordinal: int, target: int, source: int, size: int) -> None:
        """Copies between pinned and device memory on this thread's own stream, and waits."""
        with self.current(ordinal):
            self._call("cuMemcpyAsync", target, source, size, self._cuda.CU_STREAM_PER_THREAD)
            self._call("cuStreamSynchronize", self._cuda.CU_STREAM_PER_THREAD)

    def free_bytes(self, ordinal: int) -> int:
        with self.current(ordinal):
            return int(self._call("cuMemGetInfo"))

    def clear(self, ordinal: int, address: int, size: int) -> None:
        """Zeroes device memory, and waits."""
        with self.current(ordinal):
            self._call("cuMemsetD8Async", address, 0, size, self._cuda.CU_STREAM_PER_THREAD)
            self._call("cuStreamSynchronize", self._cuda.CU_STREAM_PER_THREAD)

    def synchronize(self, ordinal: int) -> None:
        with self.current(ordinal):
            self._call("cuCtxSynchronize")

    @contextlib.contextmanager
    def current(self, ordinal: int) -> Iterator[None]:
        """The runtime API would make a context on GPU 0 for a new thread. This names the GPU."""
        if ordinal not in self._contexts:
            # Never released, so that pinned memory outlives JAX's own hold on the context.
            device = self._call("cuDeviceGet", ordinal)
            self._contexts[ordinal] = self._call("cuDevicePrimaryCtxRetain", device)
        self._call("cuCtxPushCurrent", self._contexts[ordinal])
        try:
            yield
        finally:
            self._call("cuCtxPopCurrent")

    def _gpu(self, ordinal: int, parents: dict[str, str | None]) -> Gpu:
        device = self._call("cuDeviceGet", ordinal)
        name = self._call("cuDeviceGetName", 256, device).partition(b"\0")[0]
        # Before CUDA 13, the function without this suffix gave a MIG device's parent.
        suffix = "_v2" * hasattr(self._cuda, "cuDeviceGetUuid_v2")
        identity = self._call(f"cuDeviceGetUuid{suffix}", device)
        # CUDA gives a MIG device's own UUID, which NVML spells with another prefix.
        digits = uuid.UUID(bytes=identity.bytes)
        parent = parents.get(f"MIG-{digits}")
        return Gpu(ordinal, f"{'MIG' if parent else 'GPU'}-{digits}", name.decode(), parent)

    def _call(self, function: str, *arguments: Any) -> Any:
        status, *results = getattr(self._cuda, function)(*arguments)
        if status:
            error = MemoryError if status == _OUT_OF_MEMORY else RuntimeError
            raise error(f"{function} failed: {self._describe(status)}")
        return results[0] if results else None

    def _describe(self, status: int) -> str:
        _, text = self._cuda.cuGetErrorString(status)
        return f"{(text or b'unknown error').decode()} (CUDA status {int(status)})"


@contextlib.contextmanager
def _nvml() -> Iterator[Any]:
    """Gives NVML's bindings, or None if it cannot start. An NVML error just ends the block."""
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        yield None
        return
    try:
        with contextlib.suppress(pynvml.NVMLError):
            yield pynvml
    finally:
        pynvml.nvmlShutdown()


def _nvml_devices(nvml: Any) -> Iterator[tuple[Any, str, str | None]]:
    """The handle, UUID and parent's UUID of each GPU, and of the MIG devices in it."""
    for index in range(nvml.nvmlDeviceGetCount() if nvml else 0):
        with contextlib.suppress(nvml.NVMLError):
            gpu = nvml.nvmlDeviceGetHandleByIndex(index)
            own = nvml.nvmlDeviceGetUUID(gpu)
            yield gpu, own, None
            for slot in range(nvml.nvmlDeviceGetMaxMigDeviceCount(gpu)):
                # A slot may be empty.
                with contextlib.suppress(nvml.NVMLError):
                    part = nvml.nvmlDeviceGetMigDeviceHandleByIndex(gpu, slot)
                    yield part, nvml.nvmlDeviceGetUUID(part), own


def is_wanted() -> bool:
    """Whether JAX's settings let it use CUDA."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined, unused-ignore]
    return not platforms or not {"cuda", "gpu"}.isdisjoint(platforms.split(","))


@functools.cache
def get() -> Driver:
    """The first call initialises the driver, which makes no context."""
    return Driver()
