"""How many values lie outside center ± radius in each leaf of a pytree?"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_dtype, as_flag, check_scalar, count_dtype
from jax_gpuops._core.scalars import Bound, HostWords, as_bound, traced_words
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.units import unit_of
from jax_gpuops._ops import trees
from jax_gpuops._ops.outliers.count import counting_op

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
    known_sizes = (leaf.size for leaf in arrays if not jax.export.is_symbolic_dim(leaf.size))
    dtype = count_dtype("a leaf", max(known_sizes, default=0), dtype)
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


def _as_bounds(name: str, value: Any, tree: Any, count: int) -> _LeafBounds:
    if not jax.tree_util.all_leaves([value]):
        bounds = []
        for own, leaf in zip(_of_each_leaf(name, value, tree), jax.tree.leaves(tree), strict=True):
            check_scalar(f"each {name}", own)
            bounds.append(as_bound(name, own, (), unit_of(leaf)))
        return _joined(bounds)
    if (shape := getattr(value, "shape", ())) not in ((), (count,)):
        raise ValueError(
            f"{name} must be a scalar, or have a value for each of {count} leaves, but has shape "
            f"{shape}"
        )
    unit = None if unit_of(value) is None else trees.shared_unit(tree, f"{name} has a unit")
    if shape and isinstance(value, np.ndarray):
        return _joined([as_bound(name, own, (), unit) for own in value])
    return as_bound(name, value, shape, unit)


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
      tree: a pytree of arrays, which may differ in dtype, shape and sharding. Bools, PRNG keys and
        other leaves that are not numbers count as empty.
      center: a scalar, a 1-D array with a value for each leaf, or a tree of scalars that is a
        prefix of `tree`.
      radius: as center.
      flag_nan: whether NaN elements count as outside.
      dtype: as for `notnear_count`.
    """
    leaves = trees.as_leaves(tree)
    counts: jax.Array = _tree_count(
        leaves,
        _as_bounds("center", center, tree, len(leaves)),
        _as_bounds("radius", radius, tree, len(leaves)),
        as_flag("flag_nan", flag_nan),
        as_dtype(dtype),
    )
    return counts
