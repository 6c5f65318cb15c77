"""Checks the op against SciPy, on all devices."""

import jax
import numpy as np
import scipy.signal

from jax_gpuops import testing
from moving_average import smooth


def reference(x: np.ndarray, decay: float) -> np.ndarray:
    return scipy.signal.lfilter([1 - decay], [1, -decay], x)


shape = 4 * jax.device_count(), 10 * jax.device_count()
contexts = testing.check_op(smooth, reference, np.random.default_rng(0).normal(size=shape), 0.9)
print(f"smooth is right in {len(contexts)} contexts")
