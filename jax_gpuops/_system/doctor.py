"""Checks an installation, and says how to cure what is wrong with it."""

import collections
import os
import platform
import shlex
from collections.abc import Callable
from typing import Any

import jax
import jaxlib.version
import numpy as np

import jax_gpuops
from jax_gpuops import _native, kernels
from jax_gpuops._core import extension
from jax_gpuops._kernels import cxx, nvrtc
from jax_gpuops._system import driver, nvshmem_trial
from jax_gpuops._system.text import mebibytes, table

# A CUDA context alone takes less than this.
_CONTEXT_BYTES = 2**30
# It needs NVIDIA's headers too.
_CUDA_TEST = "#include <cuda_fp16.h>\n#include <cuda/std/cstdint>\n__global__ void test() {}"


def examine() -> dict[str, Any]:
    """The findings, as plain data. This starts JAX's back end."""
    system = driver.get()
    # Before this process has contexts of its own.
    running, gpus = system.processes(), system.gpus()
    cuda = system.cuda_version()
    problems = []
    if system.problem:
        problems.append(
            f"The NVIDIA driver does not start: {system.problem}. If it was upgraded, reboot; "
            "otherwise reinstall it."
        )
    compilers = _try_compilers()
    devices = _try_devices(compilers, problems)
    if gpus and driver.is_wanted() and not any(device["platform"] == "gpu" for device in devices):
        problems.append(
            "There is a GPU, but JAX does not use it. Install JAX's CUDA plugin with "
            f"`pip install 'jax[{extension.cuda_extra()}]'`. A driver older than 580 needs the "
            "build for CUDA 12."
        )
    warnings = _stray_contexts(running) + [
        own["failure"]
        for name, own in compilers.items()
        if own["failure"] and (gpus or name == "C++")
    ]
    warnings += filter(None, (device["own_kernel_failure"] for device in devices))
    nvshmem = nvshmem_trial.examine(any(device["platform"] == "gpu" for device in devices))
    warnings += [nvshmem["failure"]] if nvshmem and nvshmem["failure"] else []
    return {
        "versions": {
            "jax_gpuops": jax_gpuops.__version__,
            "jax": jax.__version__,
            "jaxlib": jaxlib.version.__version__,
            "python": platform.python_version(),
        },
        "back_ends": ["cpu", "cuda"] if _native.cuda_handlers else ["cpu"],
        "cuda": _native.cuda_major,
        "architectures": _native.cuda_architectures.split(),
        "driver": cuda and {"release": system.release(), "cuda": f"{cuda[0]}.{cuda[1]}"},
        "gpus": [vars(gpu) for gpu in gpus],
        "processes": {uuid: [vars(each) for each in own or ()] for uuid, own in running.items()},
        "devices": devices,
        "compilers": compilers,
        "nvshmem": nvshmem,
        "warnings": warnings,
        "problems": problems,
    }


def _try_devices(compilers: dict[str, Any], problems: list[str]) -> list[dict[str, Any]]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    try:
        devices = jax.local_devices()
    except (RuntimeError, AssertionError) as error:
        problems.append(f"JAX does not start. Check JAX_PLATFORMS and JAX's plugins. {error}")
        return []
    twice = kernels.elementwise("twice", "T x -> T y", "y = 2 * x;")
    results = []
    for device in devices:
        failure = _failure(lambda x: jax_gpuops.notnear_center(x, 2, 1), [1, 0, 0, 0, 1], device)
        if failure:
            problems.append(f"The kernel fails on {device}. {failure}")
        compiles = not compilers["C++" if device.platform == "cpu" else "NVRTC"]["failure"]
        own = _failure(twice, [0, 2, 4, 6, 8], device) if compiles else None
        results.append(
            {
                "device": str(device),
                "platform": device.platform,
                "kind": device.device_kind,
                "works": not failure,
                "runs_own_kernels": compiles and not own,
                "own_kernel_failure": own and f"A kernel of your own fails on {device}. {own}",
            }
        )
    return results


def _failure(op: Callable[[Any], Any], expected: list[int], device: Any) -> str | None:
    try:
        result = op(jax.device_put(np.arange(5, dtype=np.float32), device)).tolist()
    except (RuntimeError, ValueError) as error:
        return str(error)
    if result != expected:
        return "The result is wrong. Reinstall jax_gpuops, and test the hardware."
    return None


def _try_compilers() -> dict[str, dict[str, str | None]]:
    """Only users' own kernels need them. This passes the cache by, so that they really run."""
    trials: dict[str, tuple[Callable[[], str], Callable[[], bytes]]] = {
        "C++": (
            lambda: shlex.join(cxx.command()),
            lambda: cxx.build("A test", {"main": '#include "ops/user/headers/cpu_kernels.h"'}),
        ),
        "NVRTC": (
            nvrtc.version,
            lambda: nvrtc.build("A test", {"main": _CUDA_TEST}, [], 80).cubin,
        ),
    }
    findings = {}
    for name, (identify, build) in trials.items():
        own: dict[str, str | None] = {"found": None, "failure": None}
        try:
            own["found"] = identify()
            build()
        except RuntimeError as error:
            own["failure"] = str(error)
        findings[name] = own
    return findings


def _stray_contexts(running: dict[str, list[driver.Process] | None]) -> list[str]:
    """A bare context on one GPU beside real work on another, which is most often GPU 0's fate."""
    by_pid: dict[int, dict[int, int]] = collections.defaultdict(dict)
    whole_gpus = (own for uuid, own in running.items() if not uuid.startswith("MIG-"))
    for index, processes in enumerate(whole_gpus):
        for each in processes or ():
            if each.memory_bytes is not None:
                by_pid[each.pid][index] = each.memory_bytes
    return [
        f"Process {pid} holds {mebibytes(size)} on GPU {index} beside "
        f"{mebibytes(max(sizes.values()))} on GPU {max(sizes, key=sizes.__getitem__)}, as "
        "nvidia-smi numbers them. That looks like a stray context: have it call "
        "jax_gpuops.distributed.initialize before anything uses CUDA."
        for pid, sizes in by_pid.items()
        for index, size in sizes.items()
        if size < _CONTEXT_BYTES and 2 * size < max(sizes.values())
    ]


def describe(findings: dict[str, Any]) -> str:
    facts = findings["driver"]
    rows = [
        *findings["versions"].items(),
        ("back ends", ", ".join(findings["back_ends"])),
        ("built for CUDA", str(findings["cuda"] or "none")),
        ("architectures", " ".join(findings["architectures"]) or "none"),
        ("driver", f"{facts['release'] or 'unknown'}, CUDA {facts['cuda']}" if facts else "none"),
        *((f"GPU {gpu['ordinal']}", f"{gpu['name']}, {gpu['uuid']}") for gpu in findings["gpus"]),
    ]
    if not findings["gpus"]:
        rows.append(("GPU", "none is visible, so only the CPU kernels are checked"))
    rows += [
        (f"process {each['pid']}", f"{mebibytes(each['memory_bytes'])} on {uuid}")
        for uuid, processes in findings["processes"].items()
        for each in processes
    ]
    for device in findings["devices"]:
        own = "works" if device["runs_own_kernels"] else "FAILS"
        rows.append((f"kernel on {device['device']}", "works" if device["works"] else "FAILS"))
        rows.append((f"your own kernel on {device['device']}", own))
    for name, own in findings["compilers"].items():
        state = f"{own['found']}, {'FAILS' if own['failure'] else 'works'}"
        rows.append((f"{name} compiler", state if own["found"] else "not found"))
    nvshmem = findings["nvshmem"]
    rows.append(("NVSHMEM", "{version}, {state}".format(**nvshmem) if nvshmem else "not installed"))
    notes = [f"Warning: {text}" for text in findings["warnings"]]
    notes += [f"Problem: {text}" for text in findings["problems"]] or ["No problem was found."]
    return "\n".join([table(rows), "", *notes])
