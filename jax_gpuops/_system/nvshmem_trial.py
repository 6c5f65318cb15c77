"""The doctor's check of NVSHMEM. On a GPU it runs in a child process, which NVSHMEM may end."""

import os
import subprocess
import sys
from typing import Any

import numpy as np

from jax_gpuops import distributed, kernels, nvshmem
from jax_gpuops._kernels import nvrtc, nvshmem_link
from jax_gpuops._kernels.sources import compiled
from jax_gpuops._system import nvshmem_host

_SOURCE = """
__global__ void send(int* inbox, const int* x) { nvshmem_int_p(inbox, *x, nvshmem_my_pe()); }
"""
_TIMEOUT = 300


def examine(has_gpu: bool) -> dict[str, Any] | None:
    """None if it is not installed."""
    version = "unknown"
    try:
        version = nvshmem_host.get().version
        (_run_in_child if has_gpu else _link)()
    except ImportError:
        return None
    except (RuntimeError, subprocess.TimeoutExpired) as error:
        return {"version": version, "state": "FAILS", "failure": f"NVSHMEM fails. {error}"}
    return {"version": version, "state": "works" if has_gpu else "links", "failure": None}


def _link() -> None:
    # Its headers take ten seconds to compile, so this does use the cache.
    compiled(
        (nvrtc.version(), nvshmem_host.get().version),
        {"main": nvshmem_link.INCLUDES + _SOURCE},
        lambda files: nvrtc.build("A test", files, [], 80, nvshmem=True).cubin,
    )


def _run_in_child() -> None:
    child = subprocess.run(
        [sys.executable, "-c", f"import {__name__} as trial; trial.run_as_one_pe()"],
        env=os.environ | {"JAX_LOCAL_DEVICE_IDS": "0"},
        capture_output=True,
        text=True,
        timeout=_TIMEOUT,
    )
    if child.returncode:
        lines = child.stderr.strip().splitlines()
        raise RuntimeError("\n".join(lines[-3:]) or f"It ends with status {child.returncode}.")


def run_as_one_pe() -> None:
    distributed.initialize(num_processes=1, process_id=0)
    nvshmem.initialize()
    inbox = nvshmem.empty((), np.int32)
    signature = "symmetric int32 inbox, int32 x ->"
    kernels.cuda("send", signature, _SOURCE, arguments="inbox, x", block=1)(inbox, np.int32(7))
    nvshmem.barrier_all()
    if nvshmem.read(inbox) != 7:
        sys.exit("A put does not arrive.")
