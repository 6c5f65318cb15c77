"""Compiles code for CUDA with NVRTC. That needs neither a toolkit nor a GPU."""

import functools
import json
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import jax

from jax_gpuops import _native
from jax_gpuops._core import extension
from jax_gpuops._kernels import nvrtc_headers, nvshmem_link
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.sources import Files, compiled

_OPTIONS = "--std=c++20", "--device-int128", "--device-as-default-execution-space", "-w"
# For an export that is made where there is no GPU.
_USUAL_ARCHITECTURES = "80", "90", "100", "120"
# A barrier across the grid lies at an address in these registers, which a cooperative launch sets.
_GRID_BARRIER = re.compile(rb"%envreg[12]\b")

# NVRTC's own would put the path of a header from an include folder into the binary.
_ASSERT = r"""#ifndef NDEBUG
#undef assert
#define assert(...) ((__VA_ARGS__) ? void() : __assertfail( \
    #__VA_ARGS__, *__FILE__ == '/' ? "a header" : __FILE__, __LINE__, __PRETTY_FUNCTION__, 1))
#endif
#line 1
"""


class Binary(NamedTuple):
    cubin: bytes
    syncs_grid: bool
    # Those of the variables that were asked for.
    symbols: Sequence[str]


class Wanted(Protocol):
    """Gets a kernel out of files that may not compile whole. It is plain data, for the cache."""

    def __call__(self, files: Files, compile: Callable[..., Binary]) -> Binary: ...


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


def architectures() -> list[str]:
    """The compute capabilities to compile for, such as "90" or "100a"."""
    if setting := os.environ.get("JAX_GPUOPS_CUDA_ARCHITECTURES"):
        if not re.fullmatch(r"[0-9]{2,3}[af]?([;, ][0-9]{2,3}[af]?)*", setting):
            raise ValueError(f"JAX_GPUOPS_CUDA_ARCHITECTURES must be like 80;90, not {setting!r}")
        return sorted(set(re.split("[;, ]", setting)))
    try:
        devices = jax.devices("cuda")
    except RuntimeError:
        return list(_USUAL_ARCHITECTURES)
    return sorted({device.compute_capability.replace(".", "") for device in devices})


def code(
    name: str,
    files: Files,
    options: Sequence[str],
    nvshmem: bool = False,
    wanted: Wanted | None = None,
) -> dict[str, Any]:
    """What the handlers in ffi/ops/user/cuda need to load the file "main"."""
    folders = [(each, os.stat(each).st_mtime_ns) for each in nvrtc_headers.folders(nvshmem)]
    inputs = version(), folders, _OPTIONS, nvrtc_headers.OWN, _ASSERT, options, wanted

    def stored(architecture: str, own: Files) -> bytes:
        def compile(some: Files, variables: Sequence[str] = ()) -> Binary:
            return build(name, some, options, architecture, nvshmem, variables)

        cubin, *facts = wanted(own, compile) if wanted else compile(own)
        return json.dumps(facts).encode() + b"\0" + cubin

    loaded: dict[str, Any] = {}
    for own in (targets := architectures()):
        # Every GPU of this generation has its special instructions.
        target = "90a" if own == "90" and wanted and not nvshmem else own
        entry = compiled((inputs, target), files, functools.partial(stored, target))
        facts, _, loaded[f"binary_{own.rstrip('af')}"] = entry.partition(b"\0")
        syncs_grid, symbols = json.loads(facts)
        loaded["syncs_grid"] = syncs_grid or loaded.get("syncs_grid", False)
        loaded |= {f"symbol_{i}": symbol for i, symbol in enumerate(symbols)}
    return {"architectures": sorted({int(own.rstrip("af")) for own in targets}), **loaded}


def build(
    name: str,
    files: Files,
    options: Sequence[str],
    architecture: int | str,
    nvshmem: bool = False,
    variables: Sequence[str] = (),
) -> Binary:
    """Makes a cubin, since a driver refuses PTX that is newer than itself."""
    nvrtc, headers = _bindings(), nvrtc_headers.OWN | _native.headers | files
    main = (_ASSERT + headers.pop("main")).encode()
    names, texts = ([each.encode() for each in part] for part in (headers, headers.values()))
    includes = [f"-I{folder}" for folder in nvrtc_headers.folders(nvshmem)]
    options = [*options, *["-rdc=true"] * nvshmem]
    flags = [own.encode() for own in (*_OPTIONS, f"-arch=sm_{architecture}", *includes, *options)]
    addresses = [f"&{variable}".encode() for variable in variables]
    (program,) = _checked(nvrtc.nvrtcCreateProgram(main, b"main", len(names), texts, names))
    try:
        for address in addresses:
            _checked(nvrtc.nvrtcAddNameExpression(program, address))
        (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), flags)
        if status:
            log = _fetched(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog)
            message = log.rstrip(b"\0").decode(errors="replace") or status.name
            raise CompileError(f"{name} does not compile for CUDA:\n{message}")
        cubin = _fetched(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        ptx = _fetched(program, nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
        symbols = (_checked(nvrtc.nvrtcGetLoweredName(program, own))[0] for own in addresses)
        return Binary(
            nvshmem_link.linked(name, cubin, architecture) if nvshmem else cubin,
            _GRID_BARRIER.search(ptx) is not None,
            [symbol.decode() for symbol in symbols],
        )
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
