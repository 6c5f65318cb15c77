"""A GPU's top k for a k that is too large for one block to sort."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_gpuops._core.arguments import unsigned
from jax_gpuops._ops.order.keys import bits_of_keys, last_key, sort_keys
from jax_gpuops._ops.order.quantile_op import kth_options, quantiles
from jax_gpuops._ops.order.statistics import as_rows
from jax_gpuops._ops.sort import local
from jax_gpuops._ops.top.pick import picked
from jax_gpuops._ops.top.threshold import Tally
from jax_gpuops._primitives.op import Arrays

# So few elements are sorted in less time than it takes to launch a selection.
_MOST_SORTED_WHOLE = 2**16


def _all_keys(x: jax.Array, axes: Any, largest: bool, absolute: bool) -> jax.Array:
    """They sort the best first, as a Tally's do."""
    rows = as_rows(sort_keys(x, largest, absolute), x.shape, axes)
    return jax.lax.expand_dims(rows, [x.ndim + axis for axis in axes])


def _values(x: jax.Array, keys: jax.Array, indices: jax.Array, axes: Any, absolute: bool) -> Any:
    """Scattered reads are slow, so this fetches only what a key does not tell."""
    bits, last = x.view(unsigned(x.dtype)), last_key(x.dtype)
    if absolute and not jnp.issubdtype(x.dtype, jnp.unsignedinteger):
        return picked(bits, indices, axes).view(x.dtype)
    values = bits_of_keys(keys, x.dtype)
    if jnp.issubdtype(x.dtype, jnp.floating):
        is_open = (keys == last) | (keys == ~(last >> 1))
        values = jnp.where(is_open, picked(bits, jnp.where(is_open, indices, 0), axes), values)
    return values.view(x.dtype)


def top_k(
    x: jax.Array, *, k: Any, axes: Any, largest: bool, absolute: bool, index_dtype: Any
) -> Arrays:
    length = math.prod(x.shape[axis] for axis in axes)
    if isinstance(k * x.size, int) and (2 * k > length or x.size <= _MOST_SORTED_WHOLE):
        keys = _all_keys(x, axes, largest, absolute)
        keys, _, indices = local.sort(keys, order_dtype=index_dtype)
    else:
        q = jnp.full((1,) * (x.ndim + 2), k, jax.dtypes.canonicalize_dtype(np.uint64))
        kth = quantiles(x=x, q=q, axes=axes, **kth_options(x.dtype, largest, absolute))["values"]
        ranking = {"axes": axes, "largest": largest, "absolute": absolute, "widening": "none"}
        tally = Tally(False, leaves=[x], threshold=kth.squeeze(-1), **ranking)
        keys, indices = tally.listed(k, index_dtype)
        keys, (indices,), _ = local.sort(keys, [indices])
    keys, indices = keys[..., :k], indices[..., :k]
    values = _values(x, ~keys if largest else keys, indices, axes, absolute)
    return {"values": values, "indices": indices}
