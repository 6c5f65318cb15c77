"""What the quantiles, mad_std and sigma_clip have in common: their dtypes, and their workspace."""

import math
from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np

from jax_gpuops import _native
from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.call import Call

Axis = int | Sequence[int] | None

# The workspace holds the candidates of a long slice, and what its CUDA blocks tell each other.
_WORKSPACE_PER_MILLE = 47
_WORKSPACE_EXTRA_BYTES = 2**18


def inexact(dtype: Any) -> np.dtype[Any]:
    """The dtype of `jnp.median`."""
    return np.dtype(dtype) if jnp.issubdtype(dtype, jnp.floating) else wide_float(dtype)


def wide(call: Call) -> np.dtype[Any]:
    return wide_float(call["T"])


def workspace_bytes(call: Call) -> Any:
    length = call.slice_length
    if isinstance(length, int) and length <= _native.constants["longest_staged_slice"]:
        return 1
    data_bytes = math.prod(call.loop) * call["T"].itemsize
    return data_bytes // 1000 * _WORKSPACE_PER_MILLE + _WORKSPACE_EXTRA_BYTES
