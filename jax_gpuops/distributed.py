"""Starts one process per GPU, and keeps each on its own."""

import concurrent.futures
import dataclasses
import functools
import hashlib
import math
import os
import threading
import warnings
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jax_gpuops import placement
from jax_gpuops._core.arguments import as_flag, as_integer
from jax_gpuops._system import binding, driver, launchers

__all__ = ["barrier", "initialize"]

# JAX's default. A dead peer should be noticed well before a generous timeout.
_LONGEST_SILENCE = 100
# The last exchange, which may still be waiting for a late peer.
_pending: concurrent.futures.Future[list[bytes]] | None = None


def initialize(
    coordinator_address: str | None = None,
    num_processes: int | None = None,
    process_id: int | None = None,
    *,
    local_rank: int | None = None,
    allow_shared: bool = False,
    timeout: float = 300,
    coordinator_bind_address: str | None = None,
) -> None:
    """Binds this process to one GPU, joins the job, and starts JAX's back end.

    Call it before anything else uses JAX or CUDA. What is not given is read from torchrun, Open MPI
    or Slurm. With no launcher, this is a job of one process.

    Args:
      coordinator_address: "host:port" of process 0.
      num_processes: the number of processes in the job.
      process_id: this process's number in the job.
      local_rank: its number on this host, which picks one of the visible GPUs.
      allow_shared: whether several processes may use one physical GPU.
      timeout: the seconds to wait for the others. If one never arrives or dies, JAX ends this
        process with a non-zero status.
      coordinator_bind_address: where the coordinator listens. The default is every interface,
        unless `coordinator_address` is a loopback address.
    """
    _check_timeout(timeout)
    allow_shared = as_flag("allow_shared", allow_shared)
    launch = _launch(coordinator_address, num_processes, process_id, local_rank)
    _require_fresh_process()
    gpus = driver.get().gpus()
    ordinal = launchers.choose_gpu(launch, len(gpus), allow_shared)
    ordinals = () if ordinal is None else (ordinal,)
    for gpu in placement.report().gpus:
        if gpu.has_context and gpu.ordinal != ordinal:
            warnings.warn(
                f"this process belongs on GPU {ordinal}, but other code has already made a CUDA "
                f"context on GPU {gpu.ordinal} ({gpu.uuid}), which holds memory there. Call "
                "jax_gpuops.distributed.initialize first.",
                RuntimeWarning,
                stacklevel=2,
            )

    if ordinal is not None:
        jax.config.update("jax_cuda_visible_devices", str(ordinal))
    if allow_shared:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if launch.address or (launch.size or 1) > 1:
        _join(launch, ordinal or 0, timeout, coordinator_bind_address)
    binding.ordinals = ordinals
    own = b"" if ordinal is None else gpus[ordinal].uuid.encode()
    uuids = _exchange(own, timeout, "the start")
    if not allow_shared:
        _require_distinct(uuids)


def barrier(name: str = "barrier", *, timeout: float = 300) -> None:
    """Waits until every process has reached the barrier of this name.

    It does not wait for work that is queued on a device.

    Raises:
      TimeoutError: if a process has not come after `timeout` seconds. This one still counts as
        having arrived, so the late one can pass.
      RuntimeError: if a process is at a barrier of another name.
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    _check_timeout(timeout)
    own = hashlib.sha1(name.encode(), usedforsecurity=False).hexdigest().encode()
    names = _exchange(own, timeout, f"barrier {name!r}")
    if others := [rank for rank, theirs in enumerate(names) if theirs != own]:
        raise RuntimeError(f"processes {others} are at another barrier than {name!r}")


def _check_timeout(timeout: Any) -> None:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float | np.integer | np.floating):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not 0 < timeout < 2**31:
        raise ValueError(f"timeout must be a positive, finite number of seconds, not {timeout}")


def _launch(address: Any, size: Any, rank: Any, local_rank: Any) -> launchers.Launch:
    if address is not None and not (isinstance(address, str) and address.split(":")[-1].isdigit()):
        raise ValueError(f"coordinator_address must look like 'host:port', not {address!r}")
    given: dict[str, Any] = {"address": address}
    for field, name, value in (
        ("size", "num_processes", size),
        ("rank", "process_id", rank),
        ("local_rank", "local_rank", local_rank),
    ):
        given[field] = value if value is None else as_integer(name, value)
        if value is not None and value < (field == "size"):
            raise ValueError(f"{name} must be at least {int(field == 'size')}, but is {value}")
    known = {field: value for field, value in given.items() if value is not None}
    launch = dataclasses.replace(launchers.detect(), **known)
    if (launch.rank or 0) >= (launch.size or 1):
        raise ValueError(
            f"process_id {launch.rank} needs num_processes above it, not {launch.size}"
        )
    return launch


def _require_fresh_process() -> None:
    if binding.ordinals is not None or jax.distributed.is_initialized():
        raise RuntimeError(
            "this process is initialised already. Call jax_gpuops.distributed.initialize once, "
            "instead of jax.distributed.initialize."
        )
    # JAX has no public test for a started back end, but then it refuses to change this.
    devices = jax.config.jax_num_cpu_devices  # type: ignore[attr-defined, unused-ignore]
    try:
        jax.config.update("jax_num_cpu_devices", max(devices, 0) + 1)
    except RuntimeError:
        raise RuntimeError(
            "JAX's back end has started, and has opened every visible GPU. Move "
            "jax_gpuops.distributed.initialize above the first call of jax.devices() and above "
            "anything that makes an array, which includes constants in imported modules."
        ) from None
    jax.config.update("jax_num_cpu_devices", devices)


def _join(launch: launchers.Launch, ordinal: int, timeout: float, bind_address: str | None) -> None:
    # The exchanges run on the CPU, so that they need no GPU memory and no NCCL.
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined, unused-ignore]
    if platforms and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")
    if bind_address is None and launchers.is_loopback(launch.address):
        bind_address = launch.address
    seconds = math.ceil(timeout)
    jax.distributed.initialize(
        launch.address,
        launch.size,
        launch.rank,
        local_device_ids=[ordinal],
        initialization_timeout=seconds,
        heartbeat_timeout_seconds=min(seconds, _LONGEST_SILENCE),
        shutdown_timeout_seconds=seconds,
        coordinator_bind_address=bind_address,
    )


def _require_distinct(uuids: list[bytes]) -> None:
    for uuid in filter(None, uuids):
        if uuids.count(uuid) > 1:
            ranks = [rank for rank, own in enumerate(uuids) if own == uuid]
            raise RuntimeError(
                f"processes {ranks} are all on {uuid.decode()}. Give each a local_rank or a "
                "CUDA_VISIBLE_DEVICES of its own, or pass allow_shared=True."
            )


@functools.cache
def _gatherer() -> tuple[NamedSharding, Any]:
    first = {device.process_index: device for device in reversed(jax.devices("cpu"))}
    mesh = Mesh(np.array([first[rank] for rank in sorted(first)]), ("processes",))
    gather = jax.jit(lambda rows: rows, out_shardings=NamedSharding(mesh, PartitionSpec()))
    return NamedSharding(mesh, PartitionSpec("processes")), gather


def _gather(message: bytes) -> list[bytes]:
    sharding, gather = _gatherer()
    row = np.frombuffer(message.ljust(64), np.uint8)[None]
    rows = gather(jax.make_array_from_process_local_data(sharding, row))
    return [each.tobytes().rstrip() for each in np.asarray(rows)]


def _exchange(message: bytes, timeout: float, occasion: str) -> list[bytes]:
    """Returns every process's message. A collective has no timeout, so it gets its own thread."""
    global _pending
    if jax.process_count() == 1:
        return [message]
    earlier, _pending = _pending, concurrent.futures.Future()

    def run(own: concurrent.futures.Future[list[bytes]]) -> None:
        concurrent.futures.wait([earlier] if earlier else [])
        try:
            own.set_result(_gather(message))
        except Exception as error:
            own.set_exception(error)

    threading.Thread(target=run, args=(_pending,), daemon=True).start()
    try:
        return _pending.result(timeout)
    except TimeoutError:
        raise TimeoutError(f"not every process reached {occasion} within {timeout} s") from None
