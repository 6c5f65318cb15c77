"""Exact, sharding-aware outlier ops for JAX that run at memory speed."""

from jax_gpuops._add import add_vectors
from jax_gpuops._core.extension import export_disabled_checks
from jax_gpuops._mask import notnear_center

__version__ = "0.1.0"

__all__ = ["add_vectors", "export_disabled_checks", "notnear_center"]
