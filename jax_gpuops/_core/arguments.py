"""Checks what users pass, before anything is traced."""

import contextlib
import operator
from collections.abc import Container, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

Array = jax.Array | NDArray[Any]

FLOAT8_DTYPES = frozenset(map(np.dtype, (jnp.float8_e4m3fn, jnp.float8_e5m2)))
FLOAT_DTYPES = FLOAT8_DTYPES | {
    *map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64))
}
INTEGER_DTYPES = frozenset(np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8))
NUMBER_DTYPES = FLOAT_DTYPES | INTEGER_DTYPES
COMPLEX_DTYPES = frozenset(map(np.dtype, (np.complex64, np.complex128)))
WITH_BOOL = NUMBER_DTYPES | {np.dtype(np.bool_)}


def as_array(name: str, value: Any, dtypes: Container[Any] = NUMBER_DTYPES) -> Array:
    """Returns `value` as an array of a supported dtype that `jax.jit` takes without loss."""
    if isinstance(value, jax.Array):
        check_dtype(name, value.dtype, dtypes)
        return value
    check_unmasked(name, value)
    if isinstance(value, np.ndarray | np.generic | int | float | complex):
        return _from_host(name, np.asarray(value), dtypes)
    if isinstance(value, jax.Ref):
        raise TypeError(f"{name} must be an array, not a jax.Ref; pass {name}[...] instead")
    if hasattr(value, "__jax_array__"):
        return as_array(name, value.__jax_array__(), dtypes)
    raise TypeError(f"{name} must be an array or a scalar, not {type(value).__name__}")


def check_unmasked(name: str, value: Any) -> None:
    """Refuses NumPy's and astropy's masked arrays, and their like. In pandas, mask is a method."""
    mask = getattr(value, "mask", None)
    if mask is not None and not callable(mask):
        raise TypeError(
            f"{name} must not be a masked array, since its mask would be lost. Only the data of "
            "the statistics and histogram may be one of NumPy's or astropy's. Pass "
            f"{name}.astype(float).filled(np.nan): notnear_center leaves NaN out."
        )


def check_dtype(name: str, dtype: Any, dtypes: Container[Any] = NUMBER_DTYPES) -> None:
    if dtype not in dtypes:
        names = (
            "bool complex64 complex128 float8_e4m3fn float8_e5m2 float16 bfloat16 float32 float64"
        )
        others = ", ".join(own for own in names.split() if np.dtype(own) in dtypes)
        raise TypeError(
            f"{name} must have {f'dtype {others} or ' if others else ''}an integer dtype of 8 to "
            f"64 bits, not {dtype}"
        )


def wide_float(*dtypes: Any) -> np.dtype[Any]:
    """The float dtype to compute in. Unlike JAX's promotion, this is the same in every mode."""
    return np.dtype(np.float64 if any(dtype.itemsize == 8 for dtype in dtypes) else np.float32)


def unsigned(dtype: Any) -> np.dtype[Any]:
    return np.dtype(f"u{dtype.itemsize}")


def limits(dtype: Any) -> Any:
    describe: Any = jnp.finfo if jnp.issubdtype(dtype, jnp.floating) else jnp.iinfo
    return describe(dtype)


def native_dtype(array: NDArray[Any] | np.generic) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")


def _from_host(name: str, array: NDArray[Any], dtypes: Container[Any]) -> NDArray[Any]:
    check_dtype(name, native_dtype(array), dtypes)
    return array.astype(device_dtype(name, array), copy=False)


def device_dtype(name: str, array: NDArray[Any]) -> np.dtype[Any]:
    """The dtype that JAX gives a host array, provided that no integer would wrap."""
    native = native_dtype(array)
    dtype = jax.dtypes.canonicalize_dtype(native)
    if dtype != native and dtype in INTEGER_DTYPES and array.size:
        held = np.iinfo(dtype)
        if int(array.min()) < held.min or int(array.max()) > held.max:
            raise ValueError(
                f"{name} holds {native} values that do not fit in {dtype}; turn on "
                "jax_enable_x64 to keep all 64 bits"
            )
    return np.dtype(dtype)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{name} must be True or False, known while tracing, not {type(value).__name__}"
        )
    return bool(value)


def check_broadcasts(name: str, array: Array, owner: str, shape: tuple[int, ...]) -> None:
    trailing = zip(reversed(array.shape), reversed(shape), strict=False)
    if array.ndim > len(shape) or any(own not in (1, extent) for own, extent in trailing):
        raise ValueError(
            f"{name} must broadcast to {owner}'s shape {shape}, but has shape {array.shape}"
        )


def check_scalar(name: str, value: Any) -> None:
    if shape := getattr(value, "shape", ()):
        raise ValueError(f"{name} must be a scalar, but has shape {shape}")


def as_choice(name: str, value: Any, choices: Sequence[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
    return str(value)


def as_integer(name: str, value: Any, expected: str = "an integer") -> int:
    check_unmasked(name, value)
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    found = "a traced value" if isinstance(value, jax.core.Tracer) else type(value).__name__
    raise TypeError(f"{name} must be {expected}, known while tracing, not {found}")


def known_integer(name: str, value: Any) -> int:
    """The default of a size that the caller has left out, which depends on the data."""
    try:
        with jax.transfer_guard_device_to_host("allow"):
            return int(value)
    except jax.errors.ConcretizationTypeError:
        raise TypeError(
            f"{name} must be given under jit, vmap and shard_map, where the number of results is "
            "not known while tracing"
        ) from None


def as_axis_tuple(axis: Any, name: str = "axis") -> tuple[int, ...]:
    given = axis if isinstance(axis, tuple | list) else (axis,)
    expected = "None, an integer or a tuple of integers"
    return tuple(as_integer(name, each, expected) for each in given)


def as_axes(axis: Any, rank: int, name: str = "axis") -> tuple[int, ...]:
    """Returns the axes in order, counted from the end, so that `vmap` leaves them valid."""
    if axis is None:
        return tuple(range(-rank, 0))
    axes = as_axis_tuple(axis, name)
    if not all(-rank <= each < rank for each in axes):
        raise ValueError(f"{name} {axis} is out of range for an array with {rank} dimensions")
    distinct = {each % rank - rank for each in axes}
    if len(distinct) < len(axes):
        raise ValueError(f"{name} {axis} names a dimension twice")
    return tuple(sorted(distinct))


def index_dtype(name: str, elements: Any) -> np.dtype[Any]:
    """JAX's default integer type, provided that it can count this many elements of `name`."""
    dtype = np.dtype(jax.dtypes.canonicalize_dtype(np.int64))
    # A symbolic size is checked by the handler.
    if isinstance(elements, int) and elements > np.iinfo(dtype).max:
        raise ValueError(
            f"{dtype} cannot count the {elements} elements of {name}; turn on jax_enable_x64"
        )
    return dtype


def count_dtype(name: str, elements: Any, dtype: np.dtype[Any] | None) -> np.dtype[Any]:
    """Checks the `dtype` that is to count this many elements of `name`."""
    if dtype is None:
        return index_dtype(name, elements)
    if isinstance(elements, int) and elements > float(limits(dtype).max):
        raise ValueError(f"{dtype} cannot count the {elements} elements of {name}")
    return dtype


def as_dtype(value: Any) -> np.dtype[Any] | None:
    if value is None:
        return None
    dtype = np.dtype(value)
    if dtype not in NUMBER_DTYPES:
        raise TypeError(f"dtype must be a float or an integer of 8 to 64 bits, not {dtype}")
    canonical = np.dtype(jax.dtypes.canonicalize_dtype(dtype))
    if canonical != dtype and value is not int and value is not float:
        raise ValueError(f"dtype={dtype} needs jax_enable_x64; float32 can count without it")
    return canonical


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
