"""Tells which leaves of a pytree are data, and reads them."""

import numbers
import types
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import NUMBER_DTYPES, attribute
from jax_gpuops._core.inputs import Data, read, unpack

_CODE = types.FunctionType | types.ModuleType | type


def read_leaves(tree: Any, ranks: bool = False) -> list[Data | None]:
    """None stands for a leaf that is not data: bools, PRNG keys, text, functions and settings.

    Beside arrays, a Python scalar is a setting. `jit` makes it a weakly typed scalar, which a
    weight can be too. An op that `ranks` the leaves against each other leaves those out as well.
    """
    leaves = jax.tree.leaves(tree)
    is_setting = [_is_python_number(a) or (ranks and _is_weak_tracer(a)) for a in leaves]

    def read_where(chosen: Sequence[bool]) -> list[Data | None]:
        pairs = list(zip(leaves, chosen, strict=True))
        try:
            return [_read("a leaf", leaf) if is_chosen else None for leaf, is_chosen in pairs]
        except (TypeError, ValueError):
            # Spelling out every path would slow each call down.
            for (path, leaf), is_chosen in zip(
                jax.tree.leaves_with_path(tree), chosen, strict=True
            ):
                if is_chosen:
                    _read(f"tree{jax.tree_util.keystr(path)}", leaf)
            raise

    arrays = read_where([not own for own in is_setting])
    return arrays if any(arrays) else read_where(is_setting)


def shared_unit(leaves: Sequence[Data | None], problem: str) -> Any:
    units = [leaf.unit for leaf in leaves if leaf]
    if any(unit != units[0] for unit in units):
        raise ValueError(f"{problem}, so all the leaves must have one and the same unit")
    return units[0] if units else None


def unmasked_elements(leaf: Data) -> Any:
    return leaf.array if leaf.where is None else leaf.array[leaf.where]


def _is_python_number(leaf: Any) -> bool:
    return isinstance(leaf, numbers.Number) and not isinstance(leaf, bool | np.generic)


def _is_weak_tracer(leaf: Any) -> bool:
    return isinstance(leaf, jax.core.Tracer) and not leaf.shape and jax.typeof(leaf).weak_type


def _is_array(value: Any) -> bool:
    protocols = "__array__", "__array_interface__", "__jax_array__", "__dlpack__"
    has_protocol = any(attribute(value, name) is not None for name in protocols)
    is_nddata = attribute(value, "mask", callable) is not callable and hasattr(value, "data")
    return (has_protocol or is_nddata) and not isinstance(value, type)


def _read(name: str, leaf: Any) -> Data | None:
    """Numbers that the kernels do not take raise."""
    if isinstance(leaf, jax.Array | jax.Ref):
        if isinstance(leaf, jax.Array) and leaf.dtype in NUMBER_DTYPES:
            return Data(leaf)
    elif not (_is_python_number(leaf) or _is_array(leaf)):
        if not _holds_numbers(leaf, set()):
            return None
        if not isinstance(leaf, Sequence):
            raise TypeError(
                f"{name} is a {type(leaf).__name__} that holds numbers, but is no array and no "
                "pytree. Pass its arrays, or register it with jax.tree_util."
            )
    data = unpack(name, leaf)
    dtype = data.array.dtype
    # NumPy's kind for the floats and integers of ml_dtypes is "V".
    if (
        jnp.issubdtype(dtype, jax.dtypes.extended)
        or dtype == jax.dtypes.float0
        or dtype.kind in "bSUTMm"
    ):
        return None
    return data._replace(array=read(name, data.array).array)


def _holds_numbers(value: Any, seen: set[int]) -> bool:
    """Whether it is a collection of numbers, or has an array anywhere inside."""
    if id(value) in seen or isinstance(value, str | bytes | _CODE):
        return False
    is_outermost = not seen
    seen.add(id(value))
    if isinstance(value, Collection):
        parts = list(value.values() if isinstance(value, Mapping) else value)
        if is_outermost and any(map(_is_python_number, parts)):
            return True
    else:
        slots = (attribute(value, name) for name in getattr(type(value), "__slots__", ()))
        parts = [*attribute(value, "__dict__", {}).values(), *slots]
    return any(_is_array(part) or _holds_numbers(part, seen) for part in parts)
