"""Tells whether a source calls NVSHMEM, and links one that does with NVSHMEM's device library."""

import functools
import pathlib
import re
from typing import Any

from jax_gpuops._core import extension
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.sources import Files

# Some of its releases use <type_traits> without including it.
INCLUDES = "#include <type_traits>\n#include <nvshmem.h>\n#include <nvshmemx.h>"

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_DIRECTIVE = re.compile(
    r'^[ \t]*#[ \t]*(if|ifdef|ifndef|endif|include[ \t]*[<"]nvshmemx?\.h)\b', re.MULTILINE
)
# The functions that may wait for a peer's kernel, or be called in a loop that does.
_WAITING = re.compile(
    r"\bnvshmemx?_(\w+_)?(barrier|sync|wait|test|fetch|broadcast|fcollect|alltoall|(all)?reduce"
    r"|allgather)"
)


def is_included(files: Files) -> bool:
    """Under `#if` it does not count, since such a source is also meant to do without."""
    for text in files.values():
        conditions: list[bool] = []
        for directive in _DIRECTIVE.findall(_COMMENT.sub("", text)):
            if directive.startswith("if"):
                # That is mostly an include guard.
                conditions.append(directive != "ifndef")
            elif directive == "endif":
                del conditions[-1:]
            elif not any(conditions):
                return True
    return False


def waits(files: Files) -> bool:
    return any(_WAITING.search(_COMMENT.sub("", text)) for text in files.values())


@functools.cache
def include_folder() -> str:
    from cuda.pathfinder import find_nvidia_header_directory

    if not (folder := find_nvidia_header_directory("nvshmem")):
        raise CompileError(f"NVSHMEM's headers were not found. {extension.nvshmem_cure()}")
    return str(folder)


def linked(name: str, cubin: bytes, architecture: int | str) -> bytes:
    from cuda.bindings import nvjitlink

    library = pathlib.Path(include_folder()).parent / "lib/libnvshmem_device.a"
    try:
        linker = nvjitlink.create(1, [f"-arch=sm_{architecture}"])
    except RuntimeError as error:
        raise CompileError(f"nvJitLink was not found. {extension.nvshmem_cure()}") from error
    try:
        nvjitlink.add_data(linker, nvjitlink.InputType.CUBIN, cubin, len(cubin), name)
        nvjitlink.add_file(linker, nvjitlink.InputType.LIBRARY, str(library))
        nvjitlink.complete(linker)
        return _fetched(linker, nvjitlink.get_linked_cubin_size, nvjitlink.get_linked_cubin)
    except nvjitlink.nvJitLinkError as error:
        log = _fetched(linker, nvjitlink.get_error_log_size, nvjitlink.get_error_log)
        message = log.rstrip(b"\0").decode(errors="replace") or error
        raise CompileError(f"{name} does not link with {library}:\n{message}") from None
    finally:
        nvjitlink.destroy(linker)


def _fetched(linker: int, get_size: Any, get: Any) -> bytes:
    get(linker, buffer := bytearray(get_size(linker)))
    return bytes(buffer)
