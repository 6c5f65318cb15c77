"""How many values lie outside center ± radius in each leaf of a pytree?"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_gpuops._core.arguments import as_dtype, as_flag, check_scalar
from jax_gpuops._core.inputs import Data, read, unmasked
from jax_gpuops._core.leaves import read_leaves, shared_unit, unmasked_elements
from jax_gpuops._core.scalars import Bound, HostWords, as_bound, traced_words
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import count_dtype
from jax_gpuops._ops import trees
from jax_gpuops._ops.outliers.count import counting_op
from jax_gpuops._primitives import dispatch

# One for all leaves, an array with one for each, or a list of them.
_LeafBounds = Bound | list[Bound]


def _bound_operands(name: str) -> list[Operand]:
    return [
        Operand(name, core=(f"{name}_count",), optional=True),
        Operand(f"{name}_words", np.uint32, (f"{name}_count", 3), optional=True),
    ]


_tree_op = counting_op(
    "tree_notnear_count",
    Signature(
        [*trees.LEAVES, *_bound_operands("center"), *_bound_operands("radius")],
        [Result("counts", "dtype", (lambda call: len(call.buffers("leaves")),))],
        {"dtype": np.dtype, "flag_nan": bool},
    ),
    trees.own_share,
)


def _bound_argument(name: str, bounds: Any) -> dict[str, jax.Array]:
    if isinstance(bounds, list):
        rows = [own.words if isinstance(own, HostWords) else traced_words(own) for own in bounds]
        return {f"{name}_words": jnp.stack(rows)}
    if isinstance(bounds, HostWords):
        return {f"{name}_words": jnp.atleast_2d(bounds.words)}
    return {name: jnp.atleast_1d(bounds)}


@dispatch.jit(3, 4)
def _tree_count(leaves: list[Any], center: Any, radius: Any, flag_nan: bool, dtype: Any) -> Any:
    arrays = [jnp.zeros(0, np.uint8) if leaf is None else leaf for leaf in leaves]
    if not arrays:
        return jnp.zeros(0, dtype)
    bounds = _bound_argument("center", center) | _bound_argument("radius", radius)
    return _tree_op(leaves=arrays, **bounds, dtype=dtype, flag_nan=flag_nan)["counts"]


def _of_each_leaf(name: str, value: Any, tree: Any) -> list[Any]:
    try:
        values: list[Any] | None = jax.tree.leaves(jax.tree.broadcast(value, tree))
    except (TypeError, ValueError):
        values = list(value) if isinstance(value, list | tuple) else None
    if values is None or len(values) != len(jax.tree.leaves(tree)):
        raise ValueError(
            f"{name} must be a scalar, have one value for each leaf, or be a prefix of the tree"
        )
    return values


def _as_bounds(name: str, value: Any, tree: Any, leaves: list[Data | None]) -> _LeafBounds:
    if type(value) in (int, float):
        return as_bound(name, value, ())
    if not jax.tree_util.all_leaves([value]):
        bounds = []
        for own, leaf in zip(_of_each_leaf(name, value, tree), leaves, strict=True):
            check_scalar(f"each {name}", own)
            bounds.append(as_bound(name, own, (), leaf and leaf.unit))
        return _joined(bounds)
    data = read(name, value)
    if data.unit is not None:
        data = read(name, value, units=[shared_unit(leaves, f"{name} has a unit")])
    array = unmasked(name, data)
    if array.shape not in ((), (len(leaves),)):
        raise ValueError(
            f"{name} must be a scalar, or have a value for each of {len(leaves)} leaves, but has "
            f"shape {array.shape}"
        )
    if array.shape and isinstance(array, np.ndarray):
        return _joined([as_bound(name, own, ()) for own in array])
    return as_bound(name, array, array.shape)


def _joined(bounds: list[Bound]) -> _LeafBounds:
    """Host numbers go to the device in one transfer."""
    words = [own.words for own in bounds if isinstance(own, HostWords)]
    return HostWords(np.stack(words)) if words and len(words) == len(bounds) else bounds


def tree_notnear_count(
    tree: Any,
    center: Any,
    radius: Any,
    *,
    flag_nan: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Returns `notnear_count` of each leaf, as one array in the order of `jax.tree.leaves`.

    Args:
      tree: a pytree of arrays, which may differ in dtype, shape and sharding, and may be masked.
        Bools, PRNG keys, functions, text, and Python scalars beside arrays count as empty.
      center: a scalar, a 1-D array with a value for each leaf, or a tree of scalars that is a
        prefix of `tree`.
      radius: as center.
      flag_nan: as for `notnear_center`.
      dtype: as for `notnear_count`.

    Example:
      >>> model = {"bias": np.float32([1, -4]), "weights": np.float16([[2, 9, -3]])}
      >>> print(jax_gpuops.tree_notnear_count(model, 0, 2))
      [1 2]
    """
    leaves = read_leaves(tree)
    arrays = [leaf and unmasked_elements(leaf) for leaf in leaves]
    sizes = (array.size for array in arrays if array is not None)
    largest = max((size for size in sizes if isinstance(size, int)), default=0)
    counts: jax.Array = _tree_count(
        arrays,
        _as_bounds("center", center, tree, leaves),
        _as_bounds("radius", radius, tree, leaves),
        as_flag("flag_nan", flag_nan),
        count_dtype("a leaf", largest, as_dtype(dtype)),
    )
    return counts
