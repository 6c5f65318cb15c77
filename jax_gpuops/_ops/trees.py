"""What the ops on pytrees have in common. ffi/runtime/leaves.h reads their operands."""

import math
import numbers
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import Array, as_array
from jax_gpuops._core.call import Call
from jax_gpuops._core.op import Arrays
from jax_gpuops._core.signature import Operand
from jax_gpuops._core.units import unit_of
from jax_gpuops._sharding.shard import Shard

# The loop has only mapped dimensions. The last two are for a per-shard program's own calls.
LEAVES = (
    Operand("leaves", core=..., variadic=True),
    Operand("wheres", bool, core=..., optional=True, variadic=True),
    Operand("counted", bool, ("leaf_count",), optional=True),
)


def _is_numeric(leaf: Any) -> bool:
    """Numbers that the kernels do not take are numeric too, so that they raise."""
    if isinstance(leaf, jax.Array) and jnp.issubdtype(leaf.dtype, jax.dtypes.extended):
        return False
    if isinstance(dtype := getattr(leaf, "dtype", None), np.dtype):
        # NumPy's kind for the floats and integers of ml_dtypes is "V".
        return dtype.kind not in "bSUMm" and dtype != jax.dtypes.float0
    is_number = isinstance(leaf, numbers.Number) and not isinstance(leaf, bool)
    return is_number or hasattr(leaf, "__jax_array__")


def as_leaves(tree: Any) -> list[Array | None]:
    """Its leaves as arrays, with None for bools, PRNG keys and whatever else is not a number."""
    try:
        return [as_array("a leaf", a) if _is_numeric(a) else None for a in jax.tree.leaves(tree)]
    except (TypeError, ValueError):
        # Spelling out every path would slow each call down.
        for path, leaf in jax.tree.leaves_with_path(tree):
            if _is_numeric(leaf):
                as_array(f"tree{jax.tree_util.keystr(path)}", leaf)
        raise


def shared_unit(tree: Any, problem: str) -> Any:
    units = [unit_of(leaf) for leaf in jax.tree.leaves(tree) if _is_numeric(leaf)]
    if any(unit != units[0] for unit in units):
        raise ValueError(f"{problem}, so all the leaves must have one and the same unit")
    return units[0] if units else None


def has_elements(leaf: Any) -> bool:
    return leaf is not None and 0 not in leaf.shape


def compared_dtype(leaves: Sequence[Any]) -> np.dtype[Any]:
    """Theirs if they have only one, or else the float dtype that holds them all."""
    dtypes: set[np.dtype[Any]] = {np.dtype(leaf.dtype) for leaf in leaves}
    if len(dtypes) == 1:
        return dtypes.pop()
    is_narrow = all(dtype.itemsize < 4 or dtype == np.float32 for dtype in dtypes)
    return np.dtype(np.float32 if is_narrow else np.float64)


def widening(leaves: Sequence[Any]) -> str:
    is_mixed = len({leaf.dtype for leaf in leaves}) > 1
    return compared_dtype(leaves).name if is_mixed else "none"


def elements(call: Call) -> Any:
    return sum(math.prod(leaf.core) for leaf in call.buffers("leaves"))


def table_bytes(call: Call) -> int:
    """The workspace that holds a CUDA kernel's list of leaves."""
    return int(_native.constants["leaf_bytes"] * (len(call.buffers("leaves")) + 1))


def wheres(shard: Shard) -> list[jax.Array]:
    """Flags that leave out the padding of each leaf. They are empty if it has none."""
    flags = [shard.is_not_padding(tiling) for tiling in shard.core_tilings("leaves")]
    if all(own is None for own in flags):
        return []
    loop = (1,) * len(shard.shape)
    return [jnp.zeros((*loop, 0), bool) if a is None else a.reshape(*loop, -1) for a in flags]


def own_share(shard: Shard) -> tuple[Shard, Arrays]:
    """The group that holds a whole tree, and the arguments with which it sees each element once."""
    is_first = np.stack([tiling.is_first for tiling in shard.core_tilings("leaves")], -1)
    counted = jax.lax.expand_dims(shard.own(is_first), range(len(shard.shape)))
    return shard.across_cores(), {"wheres": wheres(shard), "counted": counted}
