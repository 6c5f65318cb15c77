"""Compiles code for CUDA with NVRTC. That needs neither a toolkit nor a GPU."""

import functools
import os
import re
from collections.abc import Sequence
from typing import Any

import jax

from jax_gpuops import _native
from jax_gpuops._core import extension
from jax_gpuops._kernels import nvshmem_link
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.sources import Files, compiled

_OPTIONS = "--std=c++20", "--device-int128", "--device-as-default-execution-space", "-w"
# For an export that is made where there is no GPU.
_USUAL_ARCHITECTURES = 80, 90, 100, 120

# NVRTC has no standard library. These give a kernel the parts that nvcc would.
_STANDARD = '#include "ops/user/headers/standard.cuh"\n'
_C_HEADERS = "assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string"
_HEADERS = {
    **{name: _STANDARD for own in _C_HEADERS for name in (f"c{own}", f"{own}.h")},
    **dict.fromkeys(["cuda.h", "cuda_runtime.h", "device_launch_parameters.h"], _STANDARD),
    **{
        name: f"#include <cuda/std/{name}>\nnamespace std {{ using namespace ::cuda::std; }}\n"
        for name in ("array", "bit", "limits", "type_traits", "utility")
    },
}
# NVRTC's own would put the path of a header from an include folder into the binary.
_ASSERT = r"""#ifndef NDEBUG
#undef assert
#define assert(...) ((__VA_ARGS__) ? void() : __assertfail( \
    #__VA_ARGS__, *__FILE__ == '/' ? "a header" : __FILE__, __LINE__, __PRETTY_FUNCTION__, 1))
#endif
#line 1
"""


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError) as error:
        raise CompileError(
            "Kernels of your own need NVRTC on a GPU, but it was not found. Install jax_gpuops "
            f"with its {extension.cuda_extra()} extra. ({str(error).splitlines()[0]})"
        ) from error
    return nvrtc


def version() -> str:
    major, minor = _checked(_bindings().nvrtcVersion())
    extension.require_same_cuda("NVRTC", [major])
    return f"{major}.{minor}"


@functools.cache
def _include_folders(nvshmem: bool) -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    folders = list(filter(None, map(find_nvidia_header_directory, ("cudart", "cccl"))))
    return [*folders, nvshmem_link.include_folder()] if nvshmem else folders


def architectures() -> list[int]:
    """The compute capabilities to compile for, such as 90."""
    if setting := os.environ.get("JAX_GPUOPS_CUDA_ARCHITECTURES"):
        if not re.fullmatch(r"[0-9]{2,3}([;, ][0-9]{2,3})*", setting):
            raise ValueError(f"JAX_GPUOPS_CUDA_ARCHITECTURES must be like 80;90, not {setting!r}")
        return sorted(set(map(int, re.split("[;, ]", setting))))
    try:
        devices = jax.devices("cuda")
    except RuntimeError:
        return list(_USUAL_ARCHITECTURES)
    return sorted({int(device.compute_capability.replace(".", "")) for device in devices})


def code(name: str, files: Files, options: Sequence[str], nvshmem: bool = False) -> dict[str, Any]:
    """What ffi/ops/user/cuda/library.cc needs to load the file "main"."""
    compiler = version(), [(each, os.stat(each).st_mtime_ns) for each in _include_folders(nvshmem)]
    chosen = architectures()
    binaries = {
        f"binary_{own}": compiled(
            (compiler, _OPTIONS, _HEADERS, _ASSERT, options, own),
            files,
            functools.partial(build, name, options=options, architecture=own, nvshmem=nvshmem),
        )
        for own in chosen
    }
    return {"architectures": chosen, **binaries}


def build(
    name: str, files: Files, options: Sequence[str], architecture: int, nvshmem: bool = False
) -> bytes:
    """Makes a cubin, since a driver refuses PTX that is newer than itself."""
    nvrtc, headers = _bindings(), _HEADERS | _native.headers | files
    main = (_ASSERT + headers.pop("main")).encode()
    names, texts = ([each.encode() for each in part] for part in (headers, headers.values()))
    includes = [f"-I{folder}" for folder in _include_folders(nvshmem)]
    options = [*options, *["-rdc=true"] * nvshmem]
    flags = [own.encode() for own in (*_OPTIONS, f"-arch=sm_{architecture}", *includes, *options)]
    (program,) = _checked(nvrtc.nvrtcCreateProgram(main, b"main", len(names), texts, names))
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            message = log.rstrip(b"\0").decode(errors="replace") or status.name
            raise CompileError(f"{name} does not compile for CUDA:\n{message}")
        cubin = _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        return nvshmem_link.linked(name, cubin, architecture) if nvshmem else cubin
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetched(program: Any, get_size: Any, get: Any) -> bytes:
    buffer = bytearray(*_checked(get_size(program)))
    _checked(get(program, buffer))
    return bytes(buffer)


def _checked(answer: Sequence[Any]) -> Sequence[Any]:
    if answer[0]:
        raise CompileError(f"NVRTC failed with {answer[0].name}")
    return answer[1:]
