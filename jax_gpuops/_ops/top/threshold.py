"""Chooses k elements, given the k-th best (ffi/ops/top/threshold.h). These run on one device."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import unsigned
from jax_gpuops._core.call import Call
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops import trees
from jax_gpuops._primitives.op import Op

CHUNK = _native.constants["tallied_chunk"]

# With `axes`, there is one leaf, whose slices lie in the loop.
_OPERANDS = *trees.LEAVES, Operand("threshold")
_PARAMETERS = {
    "axes": tuple,
    "largest": bool,
    "absolute": bool,
    "widening": _native.choices["widening"],
    "with_masks": bool,
}


def _items(call: Call) -> Any:
    if call.buffers("ends"):
        return call["probes"]
    sizes = (call.slice_length * math.prod(leaf.core) for leaf in call.buffers("leaves"))
    return sum(-(-size // CHUNK) for size in sizes)


_tally = Op(
    "top_k_tally",
    Signature(
        [*_OPERANDS, Operand("ends", None, ("probes",), optional=True)],
        [
            Result("counts", np.int32, (_items, 2), reduced=True),
            Result("masks", bool, like="leaves", when="with_masks"),
        ],
        _PARAMETERS,
        workspace=trees.table_bytes,
    ),
)
_take = Op(
    "top_k_take",
    Signature(
        [
            *_OPERANDS,
            Operand("quotas", None, ("chunks",)),
            Operand("offsets", None, ("boundaries",), optional=True),
            Operand("last_masks", bool, core=..., optional=True, variadic=True),
        ],
        [
            Result("masks", bool, like="leaves", when="with_masks", updates="last_masks"),
            Result(
                "keys", lambda call: unsigned(call.operands[0].dtype), ("k",), True, when="lists"
            ),
            Result("indices", "index_dtype", ("k",), reduced=True, when="lists"),
        ],
        _PARAMETERS | {"lists": bool, "k": int, "index_dtype": np.dtype},
        workspace=trees.table_bytes,
    ),
)


def as_count(k: jax.Array) -> jax.Array:
    """From the operand that the kernels read to JAX's default integer, with one core dimension."""
    low, *high = jnp.unstack(k, axis=-1)
    most = np.iinfo(jax.dtypes.canonicalize_dtype(np.int64)).max
    count = jnp.minimum(low, low.dtype.type(min(most, np.iinfo(low.dtype).max))).astype(int)
    if not high:
        return count
    return count + (high[0].astype(int) << 32) if most > 2**32 else jnp.where(high[0], most, count)


class Tally:
    """Counts the elements that are better than a threshold, and those that tie with it."""

    def __init__(self, with_masks: bool, **arguments: Any) -> None:
        self._arguments = arguments
        results = _tally(**arguments, with_masks=with_masks)
        self._masks = results["masks"]
        above, self._ties = jnp.unstack(results["counts"].astype(int), axis=-1)
        #: Of each kind, the number before each chunk, and then the total.
        self.above_before, self.ties_before = map(_running_sum, (above, self._ties))

    def ties_up_to(self, ends: jax.Array) -> jax.Array:
        """Takes positions among the chunks' elements, in which each leaf starts a new chunk."""
        in_chunk = _tally(**self._arguments, ends=ends, with_masks=False)["counts"][..., 1]
        before = jnp.take_along_axis(self.ties_before, ends // CHUNK, -1, mode="clip")
        return jnp.add(before, in_chunk)

    def quota(self, k: Any) -> jax.Array:
        """How many ties make up k."""
        quota: jax.Array = k - self.above_before[..., -1:]
        return quota

    def masks(self, quota: jax.Array) -> Any:
        options = {"with_masks": True, "lists": False, "k": 0, "index_dtype": np.int32}
        quotas = self._of_each_chunk(quota)
        return _take(**self._arguments, quotas=quotas, last_masks=self._masks, **options)["masks"]

    def listed(self, k: Any, index_dtype: Any) -> tuple[jax.Array, jax.Array]:
        """The keys and indices of the chosen elements, in the order of the indices."""
        quota = self.quota(k)
        results = _take(
            **self._arguments,
            quotas=self._of_each_chunk(quota),
            offsets=self.above_before + jnp.minimum(self.ties_before, quota),
            with_masks=False,
            lists=True,
            k=k,
            index_dtype=index_dtype,
        )
        return results["keys"], results["indices"]

    def _of_each_chunk(self, quota: jax.Array) -> jax.Array:
        return jnp.clip(quota - self.ties_before[..., :-1], 0, self._ties)


def _running_sum(counts: jax.Array) -> jax.Array:
    return jnp.cumulative_sum(counts, axis=-1, include_initial=True)
