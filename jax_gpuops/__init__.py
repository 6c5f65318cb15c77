"""Exact, sharding-aware outlier ops for JAX that run at memory speed."""

from jax_gpuops import distributed, host, placement
from jax_gpuops._add import add_vectors
from jax_gpuops._clip import SigmaClip, mad_std, sigma_clip
from jax_gpuops._core.extension import export_disabled_checks
from jax_gpuops._count import notnear_count
from jax_gpuops._mask import notnear_center
from jax_gpuops._quantile import median, nanmedian, nanpercentile, nanquantile, percentile, quantile
from jax_gpuops._sample import map_coordinates
from jax_gpuops._select import Outliers, flatnonzero, nonzero, notnear_select
from jax_gpuops._tree import tree_notnear_count

__version__ = "0.1.0"

__all__ = [
    "Outliers",
    "SigmaClip",
    "add_vectors",
    "distributed",
    "export_disabled_checks",
    "flatnonzero",
    "host",
    "mad_std",
    "map_coordinates",
    "median",
    "nanmedian",
    "nanpercentile",
    "nanquantile",
    "nonzero",
    "notnear_center",
    "notnear_count",
    "notnear_select",
    "percentile",
    "placement",
    "quantile",
    "sigma_clip",
    "tree_notnear_count",
]
