"""Lets top-k leave elements out. It gives those the score 0, and all others a higher one."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.inputs import with_rank
from jax_gpuops._core.widths import has_x64
from jax_gpuops._ops.order.keys import last_key, sort_keys


def _unused(scores: Sequence[jax.Array]) -> jax.Array:
    """A score that none has. It keeps the half of the range that has fewer, until one is empty."""
    dtype = scores[0].dtype

    def count(low: jax.Array, size: jax.Array) -> Any:
        return sum(((own - low) < size).sum(dtype=dtype) for own in scores)

    def halve(state: Any) -> Any:
        low, half, _ = state
        lower, upper = count(low, half), count(low + half, half)
        return jnp.where(upper <= lower, low + half, low), half >> 1, jnp.minimum(lower, upper)

    # The zero varies as the scores do in a shard_map.
    zero = count(dtype.type(0), dtype.type(0))
    start = zero, zero + ~(last_key(dtype) >> 1), zero + dtype.type(1)
    low: jax.Array = jax.lax.while_loop(lambda state: state[2] > 0, halve, start)[0]
    return low


def scores_of(
    arrays: Sequence[jax.Array], wheres: Sequence[Any], largest: bool, absolute: bool
) -> list[jax.Array]:
    """The arrays have one dtype. A `where` may be None."""
    dtype = arrays[0].dtype
    scores = [sort_keys(jax.lax.stop_gradient(own), not largest, absolute) for own in arrays]
    if jnp.issubdtype(dtype, jnp.floating):
        # No float has the key 0, so its score is unused.
        raised = scores if largest else [own + own.dtype.type(1) for own in scores]
    elif dtype.itemsize < 4:
        raised = [own.astype(f"u{2 * dtype.itemsize}") + np.uint16(1) for own in scores]
    else:
        unused = _unused(scores)
        raised = [own + (own < unused).astype(own.dtype) for own in scores]
    return [
        own if where is None else jnp.where(with_rank(where, own.ndim), own, 0)
        for own, where in zip(raised, wheres, strict=True)
    ]


def count_included(scores: Sequence[jax.Array], axes: Any = None) -> Any:
    size = sum(own.size for own in scores)
    dtype = np.uint64 if isinstance(size, int) and size >= 2**32 else np.uint32
    with jax.enable_x64(has_x64() or dtype == np.uint64):
        return sum((own > 0).sum(axes, dtype, keepdims=axes is not None) for own in scores)
