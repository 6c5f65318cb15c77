"""Compiles generated code for the CPU, with the system's C++ compiler."""

import os
import pathlib
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from typing import Any

from jax_gpuops import _native
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.sources import Files, compiled

_FLAGS = [
    *("-std=c++20", "-O3", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-exceptions", "-w"),
    # As on CUDA: no fused multiply-adds, integers wrap, and math sets no errno.
    *("-ffp-contract=off", "-fwrapv", "-fno-math-errno", "-fno-trapping-math"),
    # A function that is declared but missing is an error now, not when the kernel is loaded.
    *["-Wl,--no-undefined"] * (sys.platform == "linux"),
]
# Those of ffi/runtime/cpu/vectorize.h, so that a handler can tell whether it may run the binary.
_INSTRUCTION_SETS = {
    "baseline": [],
    "avx2": ["-mavx2", "-mbmi2", "-mpopcnt"],
    "avx512": [f"-mavx512{part}" for part in ("f", "bw", "dq", "vl")] + ["-mbmi2", "-mpopcnt"],
}


def command() -> list[str]:
    program, *arguments = shlex.split(os.environ.get("CXX", "")) or ["c++"]
    if not (path := shutil.which(program)):
        raise CompileError(
            f"Kernels of your own need a C++20 compiler on the CPU, but {program} was not found. "
            "Install g++ or clang++, or name one in CXX."
        )
    return [os.path.abspath(path), *arguments]


def code(name: str, files: Files) -> dict[str, Any]:
    """What ffi/ops/user/cpu/library.cc needs to load the file "main"."""
    compiler, instruction_set = command(), _native.instruction_set()
    # The files' own facts stand for the version, which only running it would tell.
    programs = map(os.stat, filter(None, map(shutil.which, compiler)))
    versions = [(each.st_size, each.st_mtime_ns) for each in programs]
    system = platform.machine(), platform.libc_ver()
    inputs = compiler, versions, system, _FLAGS, _INSTRUCTION_SETS[instruction_set]
    binary = compiled(inputs, files, lambda own: build(name, own))
    return {"instruction_set": instruction_set, "binary": binary}


def build(name: str, files: Files) -> bytes:
    flags = [*_FLAGS, *_INSTRUCTION_SETS[_native.instruction_set()]]
    with tempfile.TemporaryDirectory(prefix="jax_gpuops-") as folder:
        for file, text in (_native.headers | files).items():
            path = pathlib.Path(folder, file)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        # All paths are relative, so that every rank gets the same bytes.
        arguments = [*command(), *flags, "-iquote.", "-xc++", "main", "-o", "kernel.so"]
        try:
            process = subprocess.run(
                arguments,
                cwd=folder,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
            )
        except OSError as error:
            raise CompileError(f"The C++ compiler does not start: {error}") from None
        if process.returncode:
            raise CompileError(f"{name} does not compile for the CPU:\n{process.stderr}")
        return pathlib.Path(folder, "kernel.so").read_bytes()
