"""CUB's DeviceSelect as a contender, where nvcc and CuPy are installed."""

import ctypes
import functools
import pathlib
import shutil
import subprocess
import tempfile
from typing import Any

import jax

from harness import Contender, on_gpu, optional


@functools.cache
def _compiled() -> Any:
    with tempfile.TemporaryDirectory() as folder:
        library = pathlib.Path(folder, "cub_select.so")
        source = pathlib.Path(__file__).with_name("cub_select.cu")
        flags = "-O3", "-arch=native", "-shared", "-Xcompiler=-fPIC"
        subprocess.run(["nvcc", *flags, source, "-o", library], check=True)
        function = ctypes.CDLL(str(library)).select_outside
    pointer = ctypes.c_void_p
    function.argtypes = pointer, pointer, pointer, ctypes.c_int, ctypes.c_float, pointer, pointer
    return function


def with_cub_select(x: jax.Array, radius: float, size: int) -> Contender | None:
    cupy = optional("cupy") if on_gpu() else None
    if cupy is None or shutil.which("nvcc") is None:
        return None
    indices, count, needed = cupy.empty(size, "i4"), cupy.empty(1, "i4"), ctypes.c_size_t()

    def run(workspace: int | None) -> None:
        arguments = x.unsafe_buffer_pointer(), x.size, radius, indices.data.ptr, count.data.ptr
        if status := _compiled()(workspace, ctypes.byref(needed), *arguments):
            raise RuntimeError(f"DeviceSelect failed with CUDA status {status}")

    run(None)
    workspace = cupy.empty(needed.value, "u1")
    return Contender(lambda: run(workspace.data.ptr), lambda _: cupy.cuda.Device().synchronize())
