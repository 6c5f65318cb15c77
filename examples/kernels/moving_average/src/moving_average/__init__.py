"""An exponential moving average along the last axis."""

import jax
import numpy as np

from jax_gpuops import kernels
from moving_average import _handlers

for _platform, _handler in _handlers.by_platform.items():
    jax.ffi.register_ffi_target("moving_average", _handler, platform=_platform)

_smooth = kernels.from_ffi("moving_average", "float32 x[n] -> float32 y[n]")


def smooth(x: jax.Array, decay: float) -> jax.Array:
    return _smooth(x, decay=np.float32(decay))
