"""Reads data in whatever form users hold it, with all its bits, its mask and its unit.

It goes by protocols and attributes, and so imports none of the libraries that it serves.
"""

import numbers
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jax_gpuops._core.arguments import (
    NUMBER_DTYPES,
    WHOLE_DTYPES,
    Array,
    attribute,
    check_broadcasts,
    check_dtype,
    native_dtype,
)
from jax_gpuops._core.isolation import kept_known
from jax_gpuops._core.units import scaled, unit_of

_FLOAT64 = np.dtype(np.float64)
# Up to this, a float64 holds every integer.
_EXACT = 2**53
_DLPACK_CPU = 1


class Data(NamedTuple):
    array: Array
    # True for the elements that no mask hides. None if that is all of them.
    where: NDArray[Any] | None = None
    unit: Any = None


def read(
    name: str, value: Any, dtypes: Container[Any] = NUMBER_DTYPES, units: Sequence[Any] = ()
) -> Data:
    """Gives a JAX array as it is, and anything else as a NumPy array of one of these dtypes.

    With `units`, a value that has a unit is converted to the first that suits. None among them
    stands for no unit. A value without one is taken to be in the right one already.
    """
    if isinstance(value, jax.Array):
        check_dtype(name, value.dtype, dtypes)
        return Data(value)
    array, where, unit = unpack(name, value, dtypes, units)
    if isinstance(array, np.ndarray):
        array = array.astype(native_dtype(array), copy=False)
    check_dtype(name, array.dtype, dtypes)
    return Data(array, where, unit)


def as_array(
    name: str, value: Any, dtypes: Container[Any] = NUMBER_DTYPES, units: Sequence[Any] = ()
) -> Array:
    """`read`, for an argument of which every element must count."""
    return unmasked(name, read(name, value, dtypes, units))


def unmasked(name: str, data: Data) -> Array:
    if data.where is not None:
        raise TypeError(
            f"{name} has masked or missing elements, and the result has no mask. Fill them first, "
            f"as with np.ma.filled({name}.astype(float), np.nan), or pass the plain data and apply "
            "the mask to the result."
        )
    return data.array


def as_data(
    name: str, value: Any, where: Any = None, dtypes: Container[Any] = NUMBER_DTYPES
) -> tuple[Array, Any, Any]:
    """The array, which of its elements count, and its unit. Those count that `where` has, and that
    no mask hides.
    """
    array, own, unit = read(name, value, dtypes)
    if where is None:
        return array, own, unit
    return array, both(own, as_flags("where", where, name, array)), unit


def as_flags(name: str, value: Any, owner: str, array: Array, leaves_out: bool = False) -> Array:
    """Which elements count. One whose flag is itself masked does not."""
    flags, known, _ = read(name, value, WHOLE_DTYPES)
    check_broadcasts(name, flags, owner, array.shape)
    flags = flags if flags.dtype == bool else kept_known(_as_bools, flags)
    counts: Array = both(known, ~flags if leaves_out else flags)
    return counts


def _as_bools(integers: Any) -> Any:
    return integers.astype(bool)


def both(first: Any, second: Any) -> Any:
    """Of two masks, of which the first may be None."""
    return second if first is None else kept_known(_both, first, second)


def _both(first: Any, second: Any) -> Any:
    rank = max(first.ndim, second.ndim)
    return with_rank(first, rank) & with_rank(second, rank)


def with_rank(array: Any, rank: int) -> Any:
    return None if array is None else array.reshape((1,) * (rank - array.ndim) + array.shape)


def unpack(
    name: str, value: Any, dtypes: Container[Any] = NUMBER_DTYPES, units: Sequence[Any] = ()
) -> Data:
    """`read`, with the dtype and its byte order left as they are."""
    if isinstance(value, jax.Array) or (type(value) is np.ndarray and value.dtype != object):
        return Data(value)
    if isinstance(value, list | tuple):
        return _of_items(name, value, dtypes, units)
    if isinstance(value, jax.Ref):
        raise TypeError(f"{name} must be an array, not a jax.Ref; pass {name}[...] instead")
    if hasattr(value, "__jax_array__"):
        return unpack(name, value.__jax_array__(), dtypes)
    if value is None:
        raise TypeError(f"{name} must be an array or a scalar, not NoneType")
    contents, mask = _without_mask(value)
    array, where = _as_numpy(name, contents, dtypes)
    if mask is not None and array.dtype.names is None and np.any(mask):
        where = both(where, np.broadcast_to(np.logical_not(mask), array.shape))
    unit = unit_of(value)
    if unit is not None and units:
        return Data(scaled(name, array, unit, units), where)
    return Data(array, where, unit)


def _without_mask(value: Any) -> tuple[Any, Any]:
    """For NumPy's masked arrays, astropy's, and its NDData. In pandas, `mask` is a method."""
    mask = attribute(value, "mask", callable)
    if callable(mask):
        return value, None
    if isinstance(value, np.ndarray):
        return attribute(value, "unmasked", value), mask
    return attribute(value, "data", value), mask


def _as_numpy(name: str, value: Any, dtypes: Container[Any]) -> tuple[NDArray[Any], Any]:
    if attribute(value, "requires_grad"):
        value = value.detach()
    try:
        array = np.asarray(value)
    except TypeError as error:
        # NumPy's protocols have no bfloat16.
        if not hasattr(value, "__dlpack_device__") or value.__dlpack_device__()[0] != _DLPACK_CPU:
            raise TypeError(
                f"{name} is a {type(value).__name__} that NumPy cannot read: {error}"
            ) from error
        with jax.ensure_compile_time_eval():
            array = np.asarray(jax.dlpack.from_dlpack(value))
    # A column of integers gives floats if some are missing.
    is_converted = array.dtype.kind == "f" and "int" in str(attribute(value, "dtype")).lower()
    if is_converted and array.ndim == 1 and not _can_be_floats(array, dtypes):
        array = np.fromiter(value, object)
    return _of_objects(name, array, dtypes) if array.dtype == object else (array, None)


def _can_be_floats(integers: NDArray[Any], dtypes: Container[Any]) -> bool:
    return _FLOAT64 in dtypes and not (abs(integers.astype(np.float64)) >= _EXACT).any()


def _is_missing(item: Any) -> bool:
    """Comparing pandas' NA or NumPy's `masked` gives that very object."""
    return item is None or (
        not isinstance(item, numbers.Number | np.bool_) and (item != item) is item
    )


def _of_objects(
    name: str, objects: NDArray[Any], dtypes: Container[Any]
) -> tuple[NDArray[Any], Any]:
    """What is missing becomes NaN, or is masked where floats would not do."""
    where = ~np.fromiter(map(_is_missing, objects.flat), bool).reshape(objects.shape)
    items = objects[where].tolist()
    for kind in set(map(type, items)):
        if not issubclass(kind, numbers.Number | np.bool_):
            raise TypeError(f"{name} must be an array or a scalar of numbers, not {kind.__name__}")
    present = np.array(items) if items or _FLOAT64 in dtypes else np.zeros(0, np.int64)
    if present.dtype == object:
        if all(isinstance(item, numbers.Integral) for item in items):
            raise ValueError(f"{name} must fit in 64 bits if it holds integers; pass floats")
        present = present.astype(np.float64)
    array = np.zeros(objects.shape, present.dtype)
    array[where] = present
    if where.all():
        return array, None
    if present.dtype.kind == "f" or (
        present.dtype.kind in "iu" and _can_be_floats(present, dtypes)
    ):
        return np.where(where, array, np.nan), None
    return array, where


def _of_items(
    name: str, items: Sequence[Any], dtypes: Container[Any], units: Sequence[Any]
) -> Data:
    """Each may have a mask and a unit, as in a list of frames."""
    kinds = set(map(type, items))
    if all(issubclass(kind, numbers.Number | np.generic | None) for kind in kinds):
        is_whole = not items and _FLOAT64 not in dtypes
        return Data(*_as_numpy(name, np.array(items, np.int64 if is_whole else None), dtypes))
    # pandas' NA and the like are no arrays.
    if all(_is_scalar(item) for item in items):
        return Data(*_of_objects(name, np.fromiter(items, object), dtypes))
    parts = [unpack(name, item, dtypes, units) for item in items]
    unit = next((part.unit for part in parts if part.unit is not None), None)
    arrays: list[Any] = [
        array if own is None else scaled(name, np.asarray(array), own, [unit])
        for array, _, own in parts
    ]
    if len(shapes := {array.shape for array in arrays}) > 1:
        raise ValueError(f"{name} must have items of one shape, but has {sorted(shapes, key=str)}")
    where = None
    if any(part.where is not None for part in parts):
        flags = (True if part.where is None else part.where for part in parts)
        where = np.stack([np.broadcast_to(own, arrays[0].shape) for own in flags])
    if not any(isinstance(array, jax.Array) for array in arrays):
        return Data(np.stack(arrays), where, unit)
    # Python's numbers take the type of the arrays beside them.
    pairs = zip(items, arrays, strict=True)
    stacked = jnp.asarray([item if type(item) in (int, float) else own for item, own in pairs])
    return Data(stacked, where, unit)


def _is_scalar(item: Any) -> bool:
    return isinstance(item, numbers.Number) or (not hasattr(item, "shape") and _is_missing(item))
