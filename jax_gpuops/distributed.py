"""Starts one process per GPU, and keeps each on its own."""

import math
import os
import warnings
from collections.abc import Sequence
from typing import Any

import jax

from jax_gpuops import placement
from jax_gpuops._core.arguments import as_flag, as_integer, check_timeout
from jax_gpuops._system import binding, coordinator, driver, launchers

__all__ = ["barrier", "initialize"]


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
    """Binds this process to its GPU, joins the job, and starts JAX's back end.

    Call it before anything else uses JAX or CUDA. What is not given is read from the launcher:
    Slurm, Open MPI, MPICH, Intel MPI, torchrun, Kubeflow, or any other that JAX knows. With no
    sign of one, this is a job of one process. A process that is alone on its host takes every GPU,
    unless it has a local rank from a launcher of several.

    Args:
      coordinator_address: "host:port" of process 0.
      num_processes: the number of processes in the job.
      process_id: this process's number in the job.
      local_rank: its number on this host, which picks one of the visible GPUs. By default,
        JAX_LOCAL_DEVICE_IDS or the launcher decides, or else the order of the host's processes.
      allow_shared: whether several processes may use one physical GPU.
      timeout: the seconds to wait for the others. If one never arrives or dies, JAX ends this
        process with a non-zero status.
      coordinator_bind_address: where the coordinator listens. The default is `coordinator_address`,
        or loopback if the launcher shows that the job has one host.

    Example:
      >>> jax_gpuops.distributed.initialize()
      >>> print(jax.process_index(), "of", jax.process_count())
      0 of 1
    """
    check_timeout(timeout)
    allow_shared = as_flag("allow_shared", allow_shared)
    given = _as_launch(coordinator_address, num_processes, process_id, local_rank)
    launch = launchers.resolve(given, math.ceil(timeout))
    _require_fresh_process()

    visible = [gpu.uuid for gpu in driver.get().gpus()] if driver.is_wanted() else []
    ordinals = binding.named_ordinals(len(visible)) if local_rank is None else None
    is_chosen = local_rank is not None or ordinals is not None
    if ordinals is None and launch.local_rank is not None:
        ordinals = binding.of_local_rank(launch.local_rank, len(visible), allow_shared)
    if launch.address:
        coordinator.join(launch.address, launch, math.ceil(timeout), coordinator_bind_address)
    claim = binding.Claim(visible, ordinals, allow_shared)
    senders = coordinator.exchange(claim.encode(), timeout, "the start")
    binding.ordinals = tuple(binding.settle(senders)[launch.rank or 0])
    is_idle = len(binding.ordinals) < len(visible) and binding.is_alone(visible, senders)
    if is_idle and launch.size != 1 and not is_chosen:
        warnings.warn(
            f"this process is alone with {len(visible)} GPUs, but its launcher's local rank binds "
            "it to one. Start a process for each GPU, or list them in JAX_LOCAL_DEVICE_IDS.",
            RuntimeWarning,
            stacklevel=2,
        )

    if binding.ordinals:
        _warn_of_early_contexts(binding.ordinals)
        jax.config.update("jax_cuda_visible_devices", ",".join(map(str, binding.ordinals)))
    if allow_shared:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # A back end waits for all the others to start, so they do it now, while they are in step.
    jax.devices()


def barrier(name: str = "barrier", *, timeout: float = 300) -> None:
    """Waits until every process has reached the barrier of this name.

    It does not wait for work that is queued on a device.

    Raises:
      TimeoutError: if a process has not come after `timeout` seconds. This one still counts as
        having arrived, so the late one can pass.
      RuntimeError: if a process is at a barrier of another name.

    Example:
      >>> jax_gpuops.distributed.barrier("saved", timeout=60)
    """
    if not isinstance(name, str):
        raise TypeError(f"name must be a string, not {type(name).__name__}")
    check_timeout(timeout)
    senders = coordinator.exchange(repr(name), timeout, f"barrier {name!r}")
    del senders[repr(name)]
    if others := sorted(rank for ranks in senders.values() for rank in ranks):
        raise RuntimeError(
            f"processes {others} are at another barrier than {name!r}: {', '.join(senders)}"
        )


def _as_launch(address: Any, size: Any, rank: Any, local_rank: Any) -> launchers.Launch:
    def at_least(least: int, name: str, value: Any) -> int | None:
        number = None if value is None else as_integer(name, value)
        if number is not None and number < least:
            raise ValueError(f"{name} must be at least {least}, but is {number}")
        return number

    if address is not None:
        launchers.check_address("coordinator_address", address)
    return launchers.Launch(
        address,
        at_least(1, "num_processes", size),
        at_least(0, "process_id", rank),
        at_least(0, "local_rank", local_rank),
    )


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


def _warn_of_early_contexts(ordinals: Sequence[int]) -> None:
    for gpu in placement.report().gpus:
        if gpu.has_context and gpu.ordinal not in ordinals:
            warnings.warn(
                f"this process belongs on GPU {', '.join(map(str, ordinals))}, but other code has "
                f"already made a CUDA context on GPU {gpu.ordinal} ({gpu.uuid}), which holds "
                "memory there. Call jax_gpuops.distributed.initialize first.",
                RuntimeWarning,
                stacklevel=3,
            )
