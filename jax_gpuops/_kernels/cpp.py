"""The C++ spellings that both kinds of generated code need."""

from collections.abc import Iterable

from jax_gpuops._kernels.declaration import Item

NARROW = {"float16": "gpuops::user::Float16", "bfloat16": "gpuops::user::BFloat16"}


def value_type(dtype: str) -> str:
    """The type with which a body computes."""
    if dtype in ("bool", "complex64", "complex128"):
        return dtype
    return "double" if dtype == "float64" else "float" if "float" in dtype else f"{dtype}_t"


def stored_type(item: Item) -> str:
    """The type in which a generated kernel finds it in memory."""
    if item.type == "bool" and not item.core:
        return "gpuops::user::Flag"
    return NARROW.get(item.type, value_type(item.type))


def from_bits(kind: str, bits: str) -> str:
    """A static parameter, from the int64 that carries it."""
    return f"gpuops::user::from_bits<double>({bits})" if kind == "float" else bits


def complex_types(dtypes: Iterable[str], platform: str) -> str:
    """Their header is slow to compile, so it is left out unless they are among the dtypes."""
    if not any(dtype.startswith("complex") for dtype in dtypes):
        return ""
    header, space = ("complex", "std") if platform == "cpu" else ("cuda/std/complex", "cuda::std")
    return (
        f"#include <{header}>\n"
        f"using complex64 = {space}::complex<float>;\n"
        f"using complex128 = {space}::complex<double>;"
    )
