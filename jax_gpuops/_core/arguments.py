"""Checks what users pass, before anything is traced."""

import contextlib
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Array = jax.Array | NDArray[Any]

FLOAT_DTYPES = frozenset(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
INTEGER_DTYPES = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
NUMBER_DTYPES = FLOAT_DTYPES | INTEGER_DTYPES


def as_array(name: str, value: Any) -> Array:
    """Returns `value` as an array of a supported dtype that `jax.jit` takes without loss."""
    if isinstance(value, jax.Array):
        check_dtype(name, value.dtype)
        return value
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} must not be a masked array; pass {name}.filled(...) instead")
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        return _from_host(name, np.asarray(value))
    if isinstance(value, jax.Ref):
        raise TypeError(f"{name} must be an array, not a jax.Ref; pass {name}[...] instead")
    if hasattr(value, "__jax_array__"):
        return as_array(name, value.__jax_array__())
    raise TypeError(f"{name} must be an array or a scalar, not {type(value).__name__}")


def check_dtype(name: str, dtype: Any) -> None:
    if dtype not in NUMBER_DTYPES:
        raise TypeError(
            f"{name} must have dtype float16, bfloat16, float32, float64 or an integer dtype of "
            f"8 to 64 bits, not {dtype}"
        )


def native_dtype(array: NDArray[Any] | np.generic) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")


def _from_host(name: str, array: NDArray[Any]) -> NDArray[Any]:
    native = native_dtype(array)
    check_dtype(name, native)
    dtype = jax.dtypes.canonicalize_dtype(native)
    if dtype != native and dtype in INTEGER_DTYPES and array.size:
        limits = np.iinfo(dtype)
        if int(array.min()) < limits.min or int(array.max()) > limits.max:
            raise ValueError(
                f"{name} holds {native} values that do not fit in {dtype}; turn on "
                "jax_enable_x64 to keep all 64 bits"
            )
    return array.astype(dtype, copy=False)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{name} must be True or False, known while tracing, not {type(value).__name__}"
        )
    return bool(value)


@contextlib.contextmanager
def writing_to(out: Any, shape: tuple[int, ...], dtype: Any) -> Iterator[None]:
    """Checks an `out` argument, around the code that writes to it."""
    if not isinstance(out, jax.Ref):
        raise TypeError(f"out must be a jax.Ref, from jax.new_ref, not {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out must have dtype {np.dtype(dtype)}, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out must have x's shape {shape}, not {out.shape}")
    try:
        yield
    except Exception as error:
        # Only JAX can tell that the Ref is not mapped, and it raises a bare Exception.
        if "unbatched array reference" in str(error):
            raise ValueError(
                "out must be mapped by every vmap that maps another argument"
            ) from error
        raise
