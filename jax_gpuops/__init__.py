"""Exact, sharding-aware ops for JAX that run at memory speed."""

import sys as _sys

from jax_gpuops import distributed, host, kernels, nvshmem, placement, testing
from jax_gpuops._core.extension import export_disabled_checks
from jax_gpuops._ops.add import add_vectors
from jax_gpuops._ops.filter.rank_filter import (
    mad_filter,
    median_filter,
    percentile_filter,
    rank_filter,
)
from jax_gpuops._ops.filter.rolling import rolling_median, rolling_quantile
from jax_gpuops._ops.histogram.counts import bincount, histogram
from jax_gpuops._ops.histogram.joint import histogram2d, histogramdd
from jax_gpuops._ops.label.label import label
from jax_gpuops._ops.order.clip import SigmaClip, sigma_clip
from jax_gpuops._ops.order.clipped_stats import sigma_clipped_stats
from jax_gpuops._ops.order.mad_std import mad_std
from jax_gpuops._ops.order.quantile import (
    median,
    nanmedian,
    nanpercentile,
    nanquantile,
    percentile,
    quantile,
)
from jax_gpuops._ops.order.tree import tree_quantile
from jax_gpuops._ops.outliers.count import notnear_count
from jax_gpuops._ops.outliers.mask import notnear_center
from jax_gpuops._ops.outliers.select import Outliers, flatnonzero, nonzero, notnear_select
from jax_gpuops._ops.outliers.tree import tree_notnear_count
from jax_gpuops._ops.resample.sample import map_coordinates
from jax_gpuops._ops.segment.measure import Measurements, measure
from jax_gpuops._ops.segment.quantile import segment_median, segment_quantile
from jax_gpuops._ops.segment.reductions import segment_max, segment_mean, segment_min, segment_sum
from jax_gpuops._ops.segment.take import take
from jax_gpuops._ops.sort.ranks import rankdata
from jax_gpuops._ops.sort.search import searchsorted
from jax_gpuops._ops.sort.sort import argsort, sort, sort_key_val
from jax_gpuops._ops.sort.unique import unique
from jax_gpuops._ops.top.mask import top_k_mask
from jax_gpuops._ops.top.nucleus import top_p_mask
from jax_gpuops._ops.top.top_k import top_k
from jax_gpuops._ops.top.tree import tree_top_k_mask

__version__ = "0.1.0"

# A pickle names its class's module. Older ones name the two that held these classes.
Measurements.__module__ = Outliers.__module__ = SigmaClip.__module__ = __name__
_sys.modules[f"{__name__}._select"] = _sys.modules[f"{__name__}._clip"] = _sys.modules[__name__]

__all__ = [
    "Measurements",
    "Outliers",
    "SigmaClip",
    "add_vectors",
    "argsort",
    "bincount",
    "distributed",
    "export_disabled_checks",
    "flatnonzero",
    "histogram",
    "histogram2d",
    "histogramdd",
    "host",
    "kernels",
    "label",
    "mad_filter",
    "mad_std",
    "map_coordinates",
    "measure",
    "median",
    "median_filter",
    "nanmedian",
    "nanpercentile",
    "nanquantile",
    "nonzero",
    "notnear_center",
    "notnear_count",
    "notnear_select",
    "nvshmem",
    "percentile",
    "percentile_filter",
    "placement",
    "quantile",
    "rank_filter",
    "rankdata",
    "rolling_median",
    "rolling_quantile",
    "searchsorted",
    "segment_max",
    "segment_mean",
    "segment_median",
    "segment_min",
    "segment_quantile",
    "segment_sum",
    "sigma_clip",
    "sigma_clipped_stats",
    "sort",
    "sort_key_val",
    "take",
    "testing",
    "top_k",
    "top_k_mask",
    "top_p_mask",
    "tree_notnear_count",
    "tree_quantile",
    "tree_top_k_mask",
    "unique",
]
