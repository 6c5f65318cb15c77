"""For many quantiles, it can pay to have XLA sort or transpose the data first."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.call import Call
from jax_gpuops._ops.order import in_rows
from jax_gpuops._ops.order.keys import to_keys
from jax_gpuops._ops.order.statistics import as_rows
from jax_gpuops._primitives.op import Arrays, Op

# More quantiles than this need larger histograms, more candidates and more passes.
FEW = 12
# XLA sorts a long slice in the time of this many batches of ranks, and several slices more slowly.
_BATCHES_PER_SORT = 2
_MOST_SLOWDOWN = 4


def _by_sorting(
    look_up: Op, call: Call, x: Any, q: Any, where: Any = None, **parameters: Any
) -> Arrays:
    keys = to_keys(x, parameters["absolute"])
    if where is None:
        elements = jnp.full((1,) * x.ndim, call.slice_length)
    else:
        keys = jnp.where(where, keys, keys.dtype.type(np.iinfo(keys.dtype).max))
        elements = jnp.broadcast_to(where, call.loop).sum(call.axes, keepdims=True)
    results = look_up(
        x=jax.lax.sort(as_rows(keys, call.loop, call.axes), is_stable=False).view(x.dtype),
        elements=elements.squeeze(call.axes)[..., None],
        q=q.squeeze(call.axes)[..., None, :, :],
        **parameters | {"axes": (-1,)},
    )
    return {own.name: results[own.name].reshape(own.shape) for own in call.results}


def program_for(quantiles: Op, look_up: Op, call: Call) -> Callable[..., Arrays] | None:
    count = call["quantiles"]
    if not isinstance(math.prod(call.loop) * count, int) or 0 in call.loop or count <= FEW:
        return None
    batches = 2 * count / _native.constants["most_targets"]
    is_sort_quicker = batches > _BATCHES_PER_SORT * min(call.slice_count, _MOST_SLOWDOWN)
    if is_sort_quicker and not call.buffers("weights"):
        return functools.partial(_by_sorting, look_up, call)
    return in_rows.program_for(quantiles, call)
