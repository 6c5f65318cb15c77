"""Checks that the installed wheel is complete, and needs no CUDA toolkit at run time."""

import pathlib
import subprocess
import sys

from jax_gpuops import _native


def output(*command: object) -> str:
    return subprocess.check_output([str(word) for word in command], text=True)


if __name__ == "__main__":
    library = pathlib.Path(_native.__file__)
    faults = {
        "was not imported from the environment": not library.is_relative_to(sys.prefix),
        "has no py.typed": not library.with_name("py.typed").exists(),
        "lacks CUDA handlers": not _native.cuda_handlers.keys() >= _native.cpu_handlers.keys(),
        "lacks an architecture": _native.cuda_architectures
        != "sm_80 sm_90 sm_100 sm_120 compute_80",
        "links to a CUDA library": "libcu" in output("ldd", library),
    }
    sys.exit("\n".join(f"The wheel {fault}." for fault, found in faults.items() if found) or 0)
