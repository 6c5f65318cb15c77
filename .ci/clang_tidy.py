"""Runs clang-tidy on the host C++, with headers from this environment's packages."""

import concurrent.futures
import os
import pathlib
import subprocess
import sys
import sysconfig

PACKAGES = pathlib.Path(sysconfig.get_path("platlib"))
INCLUDES = [
    sysconfig.get_path("include"),
    *(PACKAGES / name / "include" for name in ("jaxlib", "nanobind", "nvidia/cu13")),
]
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Iffi", *(f"-isystem{path}" for path in INCLUDES)]
FLAGS += ["-DGPUOPS_WITH_CUDA", '-DGPUOPS_CUDA_ARCHITECTURES=""']
# The analyzer's own limit on a function's paths would take a sixth of CI's time.
FLAGS += ["-Xclang", "-analyzer-config", "-Xclang", "max-nodes=40000"]


def is_clean(source: pathlib.Path) -> bool:
    command = [
        pathlib.Path(sys.executable).with_name("clang-tidy"),
        "--quiet",
        source,
        "--",
        *FLAGS,
    ]
    process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        print(process.stdout + process.stderr)
    return process.returncode == 0


if __name__ == "__main__":
    sources = sorted(pathlib.Path("ffi").rglob("*.cc"))
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        clean = sum(pool.map(is_clean, sources))
    print(f"clang-tidy: {clean} of {len(sources)} files are clean")
    sys.exit(not sources or clean < len(sources))
