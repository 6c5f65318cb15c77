"""Tells which GPUs this process is on. Looking makes no CUDA context."""

import dataclasses
import os
from collections.abc import Iterable
from typing import Any

import jax

from jax_gpuops._core.arguments import as_integer
from jax_gpuops._system import binding, driver
from jax_gpuops._system.driver import Process
from jax_gpuops._system.text import mebibytes, table

__all__ = ["GpuReport", "Process", "Report", "assert_no_stray_contexts", "report"]


@dataclasses.dataclass(frozen=True)
class GpuReport:
    """This process on one GPU. None means unknown."""

    #: CUDA's number for the GPU in this process, after CUDA_VISIBLE_DEVICES.
    ordinal: int
    uuid: str
    name: str
    has_context: bool | None
    memory_bytes: int | None
    #: Where `memory_bytes` is unknown, one of these may be this process under the host's PID.
    other_processes: tuple[Process, ...] | None
    #: For a MIG device, the UUID of the GPU that it is part of.
    parent_uuid: str | None = None


@dataclasses.dataclass(frozen=True)
class Report:
    """This process on each visible GPU. It prints as a table."""

    pid: int
    gpus: tuple[GpuReport, ...]

    def __str__(self) -> str:
        if not self.gpus:
            return f"Process {self.pid} sees no GPU."
        header = "GPU", "UUID", "name", "context", "memory", "other processes"
        return f"Process {self.pid}\n{table([header, *map(_row, self.gpus)])}"


def _row(gpu: GpuReport) -> tuple[str, ...]:
    context = {True: "yes", False: "no", None: "unknown"}[gpu.has_context]
    listed = [f"{each.pid} ({mebibytes(each.memory_bytes)})" for each in gpu.other_processes or ()]
    others = "unknown" if gpu.other_processes is None else ", ".join(listed) or "none"
    name = f"{gpu.name} in {gpu.parent_uuid}" if gpu.parent_uuid else gpu.name
    return str(gpu.ordinal), gpu.uuid, name, context, mebibytes(gpu.memory_bytes), others


def report() -> Report:
    """Returns, for each visible GPU, this process's context and memory there, and who else is.

    This initialises the CUDA driver, so a child that is forked afterwards cannot use CUDA.

    Example:
      >>> print(jax_gpuops.placement.report())
      Process ...
    """
    system, pid = driver.get(), os.getpid()
    running = system.processes()
    is_listed = any(each.pid == pid for own in running.values() for each in own or ())
    pids_are_ours = is_listed or system.has_host_pids()

    def describe(gpu: driver.Gpu) -> GpuReport:
        processes = running.get(gpu.uuid)
        own = [each.memory_bytes for each in processes or () if each.pid == pid]
        # NVML also sees a context that is not the primary one.
        has_context = bool(own) or system.has_primary_context(gpu.ordinal)
        is_clean = pids_are_ours and processes is not None and has_context is False
        others = None if processes is None else tuple(each for each in processes if each.pid != pid)
        memory = own[0] if own else 0 if is_clean else None
        return GpuReport(
            gpu.ordinal, gpu.uuid, gpu.name, has_context, memory, others, gpu.parent_uuid
        )

    return Report(pid, tuple(map(describe, system.gpus())))


def assert_no_stray_contexts(expected: Any = None) -> None:
    """Raises AssertionError if this process has a CUDA context on any other GPU than `expected`.

    Args:
      expected: a JAX device or a CUDA ordinal, or several. It defaults to the GPU that
        `distributed.initialize` has bound, and is otherwise required.

    Example:
      >>> jax_gpuops.placement.assert_no_stray_contexts(jax.local_devices())
    """
    current = report()
    allowed = _as_ordinals(expected, len(current.gpus))
    strays = [g for g in current.gpus if g.has_context is not False and g.ordinal not in allowed]
    if strays:
        certainty = "has" if all(gpu.has_context for gpu in strays) else "may have"
        names = ", ".join(f"GPU {gpu.ordinal} ({gpu.uuid})" for gpu in strays)
        raise AssertionError(
            f"this process {certainty} a CUDA context on {names}, but may use only GPUs "
            f"{sorted(allowed)}. Find the CUDA call that ran before the GPU was chosen, or on a "
            f"new thread.\n{current}"
        )


def _as_ordinals(expected: Any, visible: int) -> set[int]:
    if expected is None:
        if binding.ordinals is None:
            raise ValueError(
                "expected must name the GPUs that this process may use, unless "
                "jax_gpuops.distributed.initialize has bound one"
            )
        return set(binding.ordinals)
    ordinals = set()
    for each in expected if isinstance(expected, Iterable) else [expected]:
        if isinstance(each, jax.Device):
            is_local = each.process_index == each.client.process_index()
            ordinal = driver.get().ordinal_of(each) if is_local else None
        else:
            ordinal = as_integer("expected", each, "JAX devices or CUDA ordinals")
            if not 0 <= ordinal < visible:
                raise ValueError(f"expected names GPU {ordinal}, but {visible} GPUs are visible")
        if ordinal is not None:
            ordinals.add(ordinal)
    return ordinals
