"""Checks dtypes, shapes and options, before anything is traced. inputs.py reads the arrays."""

import operator
from collections.abc import Container, Sequence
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
COMPLEX_DTYPES = frozenset(map(np.dtype, ("complex64", "complex128")))
WITH_BOOL = NUMBER_DTYPES | {np.dtype(np.bool_)}
ALL_DTYPES = WITH_BOOL | COMPLEX_DTYPES
WHOLE_DTYPES = WITH_BOOL - FLOAT_DTYPES


def attribute(value: Any, name: str, default: Any = None) -> Any:
    """`getattr`, but it does not take a column, a label or a coordinate for an attribute."""
    try:
        return object.__getattribute__(value, name)
    except AttributeError:
        return default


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


def saturated(array: jax.Array, dtype: np.dtype[Any]) -> jax.Array:
    """Converts to `dtype`, and stops at the ends of its range. Among integers, NaN becomes 0."""
    if array.dtype == dtype or np.bool_ in (array.dtype, dtype):
        return array.astype(dtype)
    low, high = limits(dtype).min, limits(dtype).max
    if jnp.issubdtype(array.dtype, jnp.integer) and jnp.issubdtype(dtype, jnp.integer):
        own = limits(array.dtype)
        ends = np.array([max(low, own.min), min(high, own.max)], array.dtype)
        return jnp.clip(array, *ends).astype(dtype)
    wide = array.astype(wide_float(array.dtype, dtype))
    clipped = jnp.clip(wide, float(low), float(high))
    if jnp.issubdtype(dtype, jnp.integer):
        return jnp.nan_to_num(clipped).astype(dtype)
    if np.isinf(np.asarray(np.inf).astype(dtype)):
        clipped = jnp.where(jnp.isinf(wide), wide, clipped)
    return clipped.astype(dtype)


def native_dtype(array: NDArray[Any] | np.generic) -> np.dtype[Any]:
    return array.dtype if array.dtype.isnative else array.dtype.newbyteorder("=")


def fits(array: NDArray[Any], dtype: Any) -> bool:
    """Whether an integer dtype holds all of these integers."""
    held = np.iinfo(dtype)
    return not array.size or (held.min <= int(array.min()) and int(array.max()) <= held.max)


def device_dtype(name: str, array: NDArray[Any]) -> np.dtype[Any]:
    """The dtype that JAX gives a host array, provided that no integer would wrap."""
    native = native_dtype(array)
    dtype = jax.dtypes.canonicalize_dtype(native)
    if dtype != native and dtype in INTEGER_DTYPES and not fits(array, dtype):
        raise ValueError(
            f"{name} holds {native} values that do not fit in {dtype}; turn on jax_enable_x64 to "
            "keep all 64 bits"
        )
    return np.dtype(dtype)


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise TypeError(
            f"{name} must be True or False, known while tracing, not {type(value).__name__}"
        )
    return bool(value)


def broadcasts(own: Sequence[Any], shape: Sequence[Any]) -> bool:
    trailing = zip(reversed(own), reversed(shape), strict=False)
    return len(own) <= len(shape) and all(each in (1, extent) for each, extent in trailing)


def check_broadcasts(name: str, array: Array, owner: str, shape: tuple[int, ...]) -> None:
    if not broadcasts(array.shape, shape):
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
    if isinstance(value, np.ndarray) and np.any(attribute(value, "mask")):
        raise TypeError(f"{name} must be {expected}, but is masked")
    if not isinstance(value, bool | np.bool_):
        try:
            return operator.index(value)
        except TypeError:
            pass
    found = "a traced value" if isinstance(value, jax.core.Tracer) else type(value).__name__
    raise TypeError(f"{name} must be {expected}, known while tracing, not {found}")


def as_shape(shape: Any) -> tuple[int, ...]:
    given = shape if isinstance(shape, Sequence | np.ndarray) else [shape]
    extents = tuple(as_integer("shape", extent, "integers") for extent in given)
    if min(extents, default=0) < 0:
        raise ValueError(f"shape must not have a negative extent, but is {extents}")
    return extents


def check_timeout(timeout: Any) -> None:
    if isinstance(timeout, bool) or not isinstance(timeout, int | float | np.integer | np.floating):
        raise TypeError(f"timeout must be a number of seconds, not {type(timeout).__name__}")
    if not 0 < timeout < 2**31:
        raise ValueError(f"timeout must be a positive, finite number of seconds, not {timeout}")


def check_known(name: str, data: Any) -> None:
    """For a size that the caller has left out, and whose default depends on the data."""
    if isinstance(data, jax.core.Tracer):
        raise TypeError(
            f"{name} must be given under jit, vmap and shard_map, where the number of results is "
            "not known while tracing"
        )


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
        raise np.exceptions.AxisError(
            f"{name} {axis} is out of range for an array with {rank} dimensions"
        )
    distinct = {each % rank - rank for each in axes}
    if len(distinct) < len(axes):
        raise ValueError(f"{name} {axis} names a dimension twice")
    return tuple(sorted(distinct))


def as_dtype(value: Any) -> np.dtype[Any] | None:
    if value is None:
        return None
    dtype = np.dtype(value)
    if dtype not in NUMBER_DTYPES:
        raise TypeError(f"dtype must be a float or an integer of 8 to 64 bits, not {dtype}")
    is_default = value is int or value is float
    return np.dtype(jax.dtypes.canonicalize_dtype(dtype)) if is_default else dtype


def check_out(out: Any, shape: tuple[int, ...], dtype: Any) -> None:
    if not isinstance(out, jax.Ref):
        raise TypeError(f"out must be a jax.Ref, from jax.new_ref, not {type(out).__name__}")
    if out.dtype != dtype:
        raise TypeError(f"out must have dtype {np.dtype(dtype)}, not {out.dtype}")
    if out.shape != shape:
        raise ValueError(f"out must have x's shape {shape}, not {out.shape}")
