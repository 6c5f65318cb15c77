"""What the ops on pytrees have in common. ffi/slices/leaves.h reads their operands."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import Data
from jax_gpuops._core.leaves import unmasked_elements
from jax_gpuops._core.signature import Operand
from jax_gpuops._primitives.op import Arrays
from jax_gpuops._sharding.shard import Shard

# The loop has only mapped dimensions. The last two are for a per-shard program's own calls.
LEAVES = (
    Operand("leaves", core=..., variadic=True),
    Operand("wheres", bool, core=..., optional=True, variadic=True),
    Operand("counted", bool, ("leaf_count",), optional=True),
)


def has_elements(leaf: Data) -> bool:
    return 0 not in leaf.array.shape and (leaf.where is None or bool(leaf.where.any()))


def elements_of(leaves: Sequence[Data | None]) -> list[Any]:
    """The arrays of those that have any, without what is masked."""
    return [unmasked_elements(leaf) for leaf in leaves if leaf and has_elements(leaf)]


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
