"""Sorts an array, and whatever goes with its elements."""

import functools
import math
import numbers
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_gpuops._core.arguments import (
    ALL_DTYPES,
    COMPLEX_DTYPES,
    INTEGER_DTYPES,
    WITH_BOOL,
    Array,
    as_axes,
    as_flag,
    as_integer,
    check_dtype,
)
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import as_array
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import count_dtype, index_dtype
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.sort.flat import without_axes
from jax_gpuops._ops.sort.line import Rows, op_on_rows
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays

_PLAIN = {"descending": False, "flat": False, "with_sorted": False, "with_order": False}


def _in_rows(
    rows: Rows, x: Any, values: Any, axes: Any, flat: bool, descending: bool, **wanted: Any
) -> Arrays:
    dtype = wanted["order_dtype"] if wanted["with_order"] else None
    options: Any = {"descending": descending, "order_dtype": dtype}
    if type(rows) is Rows and not flat:
        found = local.sort(x, values, axis=axes[0], **options)
    else:
        found = rows.sort(rows.of(x), [*map(rows.of, values)], **options)
        found = jax.tree.map(rows.as_result if flat else rows.restored, found)
    return {"sorted": found.x, "moved": found.values, "order": found.order}


# Unless it is `flat`, it has one axis.
_sort = op_on_rows(
    "sort",
    Signature(
        [Operand("x", "T"), Operand("values", optional=True, variadic=True)],
        [
            Result("sorted", "T", when="with_sorted", flat="flat"),
            Result(
                "moved",
                lambda call: [own.dtype for own in call.buffers("values")],
                count=...,
                flat="flat",
            ),
            Result("order", "order_dtype", when="with_order", flat="flat"),
        ],
        {"axes": tuple, **dict.fromkeys(_PLAIN, bool), "order_dtype": np.dtype},
        broadcasts=False,
    ),
    _in_rows,
)
_sort.skip_if_unused("with_sorted")


def _jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    """The tangents move as values do."""
    results = _sort(**primals, **parameters)
    own = {"sorted": tangents["x"] if "sorted" in results else None, "moved": tangents["values"]}
    moving, structure = jax.tree.flatten(own)
    if not moving:
        return results, {}
    parameters |= {"with_sorted": False, "with_order": False}
    moved = _sort(x=primals["x"], values=moving, **parameters)["moved"]
    return results, jax.tree.unflatten(structure, moved)


def _transposed(call: Call, moved: Any, x: jax.Array, **_: Any) -> Arrays:
    """Sorting by the order undoes it."""
    dtype = local.position_dtype(call.slice_length)
    parameters = dict(call.parameters) | {"with_order": True, "order_dtype": dtype}
    order = _sort(x=x, **parameters)["order"]
    axes = (-1,) if call["flat"] else call["axes"]
    if call["flat"] and len(call.axes) == x.ndim:
        order, *moved = (without_axes(own, x, call.axes) for own in (order, *moved))
    back = _sort(x=order, values=moved, axes=axes, order_dtype=dtype, **_PLAIN)["moved"]
    sharding = jax.typeof(x).sharding
    explicit = sharding if sharding.mesh.explicit_axes else None
    return {"values": [jax.lax.reshape(own, x.shape, out_sharding=explicit) for own in back]}


_sort.define_jvp(_jvp)
_sort.define_transpose(_transposed)


def as_numbers(array: jax.Array) -> jax.Array:
    return array.astype(np.uint8) if array.dtype == bool else array


def sorted_axes(a: Array, axis: Any, name: str = "axis") -> tuple[int, ...]:
    """All of them for None. A scalar then counts as a vector."""
    if axis is None:
        return as_axes(None, max(a.ndim, 1))
    return as_axes(as_integer(name, axis, "None or an integer"), a.ndim, name)


@dispatch.jit(2, 3, 4)
def _sorted(x: jax.Array, values: Any, axes: Any, descending: bool, order_dtype: Any) -> Any:
    """The order if it has a dtype, or else the sorted x and values."""
    parts = [(own.real, own.imag) if own.dtype in COMPLEX_DTYPES else (own,) for own in values]
    flat, structure = jax.tree.flatten(parts)
    is_order = order_dtype is not None
    results = _sort(
        x=jnp.atleast_1d(as_numbers(x)),
        values=[*map(as_numbers, flat)],
        axes=axes,
        descending=descending,
        flat=len(axes) > 1,
        with_sorted=not is_order,
        with_order=is_order,
        order_dtype=order_dtype if is_order and order_dtype.itemsize >= 4 else np.int32,
    )
    results = jax.tree.map(lambda own: without_axes(own, x, axes), results)
    if is_order:
        return results["order"].astype(order_dtype)
    moved = zip(jax.tree.unflatten(structure, results["moved"]), values, strict=True)
    return results["sorted"].astype(x.dtype), [
        jax.lax.complex(*own) if len(own) == 2 else own[0].astype(given.dtype)
        for own, given in moved
    ]


def sort(
    a: ArrayLike, axis: int | None = -1, *, stable: bool = True, descending: bool = False
) -> jax.Array:
    """`jnp.sort`, which never gathers a sharded array. It is differentiable.

    NaNs come last, the two zeros tie, and ties keep their order. Every element keeps its bits.

    Args:
      a: an array of floats, integers or bools, with any shape and sharding.
      axis: the dimension to sort along. None sorts the flattened array.
      stable: changes nothing.
      descending: whether the largest come first, after any NaNs.

    Example:
      >>> print(jax_gpuops.sort([3, np.nan, -1, 2]))
      [-1.  2.  3. nan]
    """
    as_flag("stable", stable)
    a = as_array("a", a, WITH_BOOL)
    result: jax.Array = _sorted(
        a, [], sorted_axes(a, axis), as_flag("descending", descending), None
    )[0]
    return result


def argsort(
    a: ArrayLike,
    axis: int | None = -1,
    *,
    stable: bool = True,
    descending: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """`jnp.argsort`: the indices of the elements in the order of `sort`. It is always stable.

    Args:
      dtype: an integer dtype that holds the indices. The default is JAX's.

    Example:
      >>> print(jax_gpuops.argsort([2, np.nan, -0.0, 0, 2], descending=True))
      [1 0 4 2 3]
    """
    as_flag("stable", stable)
    a = as_array("a", a, WITH_BOOL)
    axes = sorted_axes(a, axis)
    last = math.prod(a.shape[own] for own in axes if a.ndim) - 1
    if dtype is None or dtype is int:
        dtype = index_dtype("a", last, signed=True)
    else:
        check_dtype("dtype", np.dtype(dtype), INTEGER_DTYPES)
        dtype = count_dtype("a", last, np.dtype(dtype))
    order: jax.Array = _sorted(a, [], axes, as_flag("descending", descending), dtype)
    return order


def sort_key_val(
    keys: ArrayLike,
    values: Any,
    dimension: int = -1,
    is_stable: bool = True,
    *,
    descending: bool = False,
) -> tuple[jax.Array, Any]:
    """`jax.lax.sort_key_val`: sorts the keys as `sort` does, and moves the values with them.

    Args:
      keys: an array of floats, integers or bools, with any shape and sharding.
      values: an array with the keys' shape, or a pytree of such. They may be complex too.
      dimension: the one to sort along.
      is_stable: changes nothing.
      descending: as for `sort`.

    Example:
      >>> keys, values = jax_gpuops.sort_key_val([3, 1, 2], {"name": np.array([30, 10, 20])})
      >>> print(keys, values["name"])
      [1 2 3] [10 20 30]
    """
    as_flag("is_stable", is_stable)
    keys = as_array("keys", keys, WITH_BOOL)
    axes = sorted_axes(keys, as_integer("dimension", dimension), "dimension")
    leaves, structure = jax.tree.flatten_with_path(values, functools.partial(_is_array, keys.ndim))
    arrays = []
    for path, leaf in leaves:
        arrays.append(as_array(name := f"values{jax.tree_util.keystr(path)}", leaf, ALL_DTYPES))
        if arrays[-1].shape != keys.shape:
            raise ValueError(
                f"{name} must have the keys' shape {keys.shape}, but has {arrays[-1].shape}"
            )
    keys, arrays = _sorted(keys, arrays, axes, as_flag("descending", descending), None)
    return keys, jax.tree.unflatten(structure, arrays)


def _is_array(rank: int, node: Any) -> bool:
    """Whether it is numbers in lists, up to so many deep, and so no tree."""
    if not isinstance(node, list | tuple) or not node or not rank:
        return False
    return isinstance(node[0], numbers.Number | np.generic) or _is_array(rank - 1, node[0])
