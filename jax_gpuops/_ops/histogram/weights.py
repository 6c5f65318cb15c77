"""Weights and densities, for every kind of histogram."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import ALL_DTYPES, WITH_BOOL, Array, check_broadcasts, wide_float
from jax_gpuops._core.inputs import both, read, with_rank
from jax_gpuops._core.widths import count_dtype
from jax_gpuops._ops.histogram import ops
from jax_gpuops._ops.segment.reductions import by_segment, result_dtype


def as_weights(
    value: Any, owner: str, array: Array, where: Any, density: bool = False
) -> tuple[Any, Any, np.dtype[Any]]:
    """Returns them, which elements count, and the dtype of the bins' totals."""
    if value is None:
        return None, where, count_dtype(owner, array.size)
    weights, known, _ = read("weights", value, WITH_BOOL if density else ALL_DTYPES)
    check_broadcasts("weights", weights, owner, array.shape)
    dtype = wide_float(weights.dtype) if density else result_dtype("weights", "sum", weights)
    return weights, where if known is None else both(where, known), dtype


def totals(numbers: jax.Array, where: Any, weights: Any, count: Any, dtype: Any) -> Any:
    """Of the elements that have each number below `count`."""
    if weights is None:
        return ops.count_integers(numbers, where, count, dtype)
    return by_segment("sum", with_rank(weights, numbers.ndim), numbers, count, dtype, where)


def as_density(counts: jax.Array, edges: Sequence[jax.Array]) -> jax.Array:
    dtype = wide_float(counts.dtype, *(own.dtype for own in edges))
    density = counts.astype(dtype) / counts.astype(dtype).sum()
    for axis, own in enumerate(edges):
        others = [i for i in range(counts.ndim) if i != axis]
        density /= jax.lax.expand_dims(jnp.diff(own.astype(dtype)), others)
    return density
