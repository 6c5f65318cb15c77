"""The headers that NVRTC gets. It has no standard library, so ours stand in for nvcc's."""

import functools
import pathlib
import re
from collections.abc import Collection

from jax_gpuops._kernels import nvshmem_link

_STANDARD = '#include "ops/user/headers/standard.cuh"\n'
_C_HEADERS = "assert", "float", "limits", "math", "stddef", "stdint", "stdio", "stdlib", "string"
# libcu++ has these. Beside each are words that show a need for it.
_CPP_HEADERS = {
    "algorithm": "std",
    "array": "array",
    "bit": "bit_cast",
    "complex": "complex",
    "functional": "plus less greater",
    "limits": "numeric_limits",
    "numbers": "numbers",
    "optional": "optional",
    "span": "span",
    "tuple": "tuple tie",
    "type_traits": "std",
    "utility": "std",
}
_CUDA_HEADERS = {
    "cuda_fp16.h": "half half2 __half __half2",
    "cuda_bf16.h": "nv_bfloat16 nv_bfloat162 __nv_bfloat16 __nv_bfloat162",
}
_CUB_PARTS = {
    "block": "adjacent_difference discontinuity exchange histogram load merge_sort radix_sort "
    "reduce scan shuffle store",
    "warp": "exchange load merge_sort reduce scan store",
    "thread": "operators",
}
_OF_LIBRARIES = re.compile(
    r"(torch|ATen|c10|THC|pybind11|nanobind|thrust|hip)/|Python\.h|nccl|cu(blas|dnn|fft|rand|s[op])"
)


def _from_libcudacxx(name: str) -> str:
    # Before it was public, <algorithm> had another name.
    return f"""#if __has_include(<cuda/std/{name}>)
#include <cuda/std/{name}>
#else
#include <cuda/std/__{name}_>
#endif
namespace std {{ using namespace ::cuda::std; }}
"""


OWN = {
    **{name: _STANDARD for own in _C_HEADERS for name in (f"c{own}", f"{own}.h")},
    **dict.fromkeys(["cuda.h", "cuda_runtime.h", "device_launch_parameters.h"], _STANDARD),
    **{name: _from_libcudacxx(name) for name in _CPP_HEADERS},
    # CUB's own also has the algorithms that a host calls.
    "cub/cub.cuh": "".join(
        f"#include <cub/{scope}/{scope}_{part}.cuh>\n"
        for scope, parts in _CUB_PARTS.items()
        for part in parts.split()
    ),
}


@functools.cache
def folders(nvshmem: bool) -> list[str]:
    from cuda.pathfinder import find_nvidia_header_directory

    each = map(find_nvidia_header_directory, ("cudart", "cccl", "curand"))
    found = list(dict.fromkeys(filter(None, each)))
    return [*found, nvshmem_link.include_folder()] if nvshmem else found


def exists(name: str) -> bool:
    in_folders = (pathlib.Path(folder, name).is_file() for folder in folders(False))
    return name in OWN or name.startswith("nvshmem") or any(in_folders)


def implied_by(words: Collection[str]) -> str:
    """The includes that nvcc itself, or a header that was left out, would have brought."""
    needs = _CUDA_HEADERS | (_CPP_HEADERS if "std" in words else {})
    names = [name for name, signs in needs.items() if any(each in words for each in signs.split())]
    return _STANDARD + "".join(f"#include <{name}>\n" for name in names)


def is_unused(name: str, words: Collection[str]) -> bool:
    """Of those that take long to compile."""
    library = name.partition("/")[0].removesuffix(".h")
    return library in ("cub", "thrust", "cooperative_groups") and library not in words


def is_of_a_library(name: str) -> bool:
    """As opposed to one of the user's, which may hold a kernel's settings."""
    return bool(_OF_LIBRARIES.match(name))
