"""When a call needs 64 bits, and what becomes of its results if x64 is off.

Such a call runs with x64 on. A result of 64 bits then comes back as a NumPy array, or where it
cannot leave its devices, is rounded once.
"""

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import numpy as np

from jax_gpuops._core.arguments import INTEGER_DTYPES, fits, limits, saturated

_WIDE = frozenset(map(np.dtype, ("float64", "int64", "uint64", "complex128")))
_COUNTERS = tuple(map(np.dtype, ("int32", "uint32", "int64")))


def has_x64() -> bool:
    return bool(jax.config.jax_enable_x64)  # type: ignore[attr-defined, unused-ignore]


def is_wide(value: Any) -> bool:
    """Of an array or a dtype. Anything else is not."""
    return getattr(value, "dtype", value) in _WIDE


def x64_for(values: Iterable[Any]) -> contextlib.AbstractContextManager[Any]:
    return jax.enable_x64(True) if any(map(is_wide, values)) else contextlib.nullcontext()


def settled(value: Any) -> Any:
    """Readies a tracer for x64. One from `vmap` or `grad` may hold the caller's NumPy array, which
    JAX would then no longer narrow to the tracer's dtype.
    """
    is_traced = isinstance(value, jax.core.Tracer) and not isinstance(value, jax.Ref)
    return jax.device_put(value) if is_traced else value


def can_widen(array: Any) -> bool:
    """Whether its results may have more bits than JAX would give them."""
    return has_x64() or isinstance(array, np.ndarray) or is_wide(array)


def real_dtype(*arrays: Any) -> np.dtype[Any]:
    """The float dtype of their statistics. float32 cannot tell integers of 32 bits apart."""

    def needs_float64(array: Any) -> bool:
        is_long = array.dtype.kind in "iu" and array.dtype.itemsize == 4
        return is_wide(array) or (is_long and can_widen(array))

    return np.dtype(np.float64 if any(map(needs_float64, arrays)) else np.float32)


def count_dtype(name: str, largest: Any, dtype: np.dtype[Any] | None = None) -> np.dtype[Any]:
    """That of counts up to `largest`: the one given, or else the first of JAX's default integer,
    uint32 and int64 that holds them. A symbolic size is checked by the handler.
    """
    largest = largest if isinstance(largest, int) else 0
    for each in [dtype] if dtype is not None else _COUNTERS[2 * has_x64() :]:
        if largest <= float(limits(each).max):
            return each
    raise ValueError(f"{each} cannot count the {largest} elements of {name}")


def index_dtype(name: str, largest: Any, signed: bool = False) -> np.dtype[Any]:
    """The same for indices, which must never be rounded."""
    dtype = count_dtype(name, largest)
    if (is_wide(dtype) or (signed and dtype.kind == "u")) and not has_x64():
        raise ValueError(
            f"32 bits cannot index the {largest} elements of {name}; turn on jax_enable_x64"
        )
    return dtype


def narrowed(results: Any, wide_arguments: Sequence[Any]) -> Any:
    """The results of a call that ran with x64 on, for a caller who has it off."""
    # Whoever has made a JAX array of 64 bits gets more of them.
    if any(isinstance(a, jax.Array) and not isinstance(a, jax.core.Tracer) for a in wide_arguments):
        return results

    def narrow(result: jax.Array) -> Any:
        if not is_wide(result):
            return result
        is_traced = isinstance(result, jax.core.Tracer)
        if not is_traced and (result.is_fully_addressable or result.is_fully_replicated):
            return np.array(jax.device_get(result))
        dtype = _halved(result.dtype)
        if dtype not in INTEGER_DTYPES:
            return result.astype(dtype)
        integers = [a for a in wide_arguments if isinstance(a, np.ndarray) and a.dtype.kind in "iu"]
        are_short = integers and all(fits(a, _halved(a.dtype)) for a in integers)
        return saturated(result, dtype) if are_short else result.astype(np.float32)

    return jax.tree.map(narrow, results)


def _halved(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"{dtype.kind}{dtype.itemsize // 2}")
