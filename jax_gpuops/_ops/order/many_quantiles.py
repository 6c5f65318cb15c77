"""For many quantiles, it can pay to sort or transpose the data first."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._ops.order import in_rows
from jax_gpuops._ops.order.keys import bits_of_keys, element_dtype, last_key, to_keys
from jax_gpuops._ops.order.statistics import as_rows
from jax_gpuops._ops.sort import local
from jax_gpuops._primitives.op import Arrays, Op

# More quantiles than this need larger histograms, more candidates and more passes.
FEW = 12
# Sorting a long slice takes as long as this many batches of ranks, and several slices longer.
_BATCHES_PER_SORT = 2
_MOST_SLOWDOWN = 4


def _by_sorting(
    of_sorted: Any, call: Call, x: Any, q: Any, axes: Any, where: Any = None, **parameters: Any
) -> Arrays:
    absolute, last = parameters["absolute"], last_key(x.dtype)
    keys, dtype = to_keys(x, absolute), local.position_dtype(call.slice_length)
    if where is None:
        elements = jnp.full((1,) * (x.ndim - len(axes)), call.slice_length, dtype)
    else:
        keys = jnp.where(where, keys, last)
        elements = jnp.broadcast_to(where, call.loop).sum(axes, dtype)
    keys, numbers = local.sort(as_rows(keys, call.loop, axes)).x, elements
    if jnp.issubdtype(x.dtype, jnp.floating):
        numbers = local.search(keys, jnp.full(1, last)).squeeze(-1)
    own = element_dtype(x.dtype, absolute)

    def fetch(ranks: jax.Array) -> jax.Array:
        found = local.take(keys, jax.lax.collapse(ranks, -2))
        return bits_of_keys(found, own).view(own).reshape(*found.shape[:-1], *ranks.shape[-2:])

    results = of_sorted(fetch, elements, numbers, q.squeeze(call.axes), **parameters)
    return {own.name: results[own.name].reshape(own.shape) for own in call.results}


def program_for(quantiles: Op, of_sorted: Any, call: Call) -> Callable[..., Arrays] | None:
    count = call["quantiles"]
    if not isinstance(math.prod(call.loop) * count, int) or 0 in call.loop or count <= FEW:
        return None
    batches = 2 * count / _native.constants["most_targets"]
    is_sort_quicker = batches > _BATCHES_PER_SORT * min(call.slice_count, _MOST_SLOWDOWN)
    if is_sort_quicker and not call.buffers("weights"):
        return functools.partial(_by_sorting, of_sorted, call)
    return in_rows.program_for(quantiles, call)
