"""A robust center and radius, from the data itself."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import (
    as_array,
    as_axes,
    as_choice,
    as_flag,
    as_integer,
    check_scalar,
    index_dtype,
    wide_float,
)
from jax_gpuops._core.scalars import Floats, as_floats, as_tail, packed_floats
from jax_gpuops._ops.order.quantile import Axis, nanmedian
from jax_gpuops._ops.order.statistics import Statistic, statistics_op


class SigmaClip(NamedTuple):
    """What `sigma_clip` returns. All but the mask have x's shape without the reduced axes."""

    #: True where an element is rejected, as NaN and infinities always are.
    mask: jax.Array
    #: The last bounds, rounded inward. An element that equals one is kept.
    lower: jax.Array
    upper: jax.Array
    #: These describe the elements that the mask keeps.
    mean: jax.Array
    median: jax.Array
    std: jax.Array
    count: jax.Array  # type: ignore[assignment]


jax.export.register_namedtuple_serialization(SigmaClip, serialized_name="jax_gpuops.SigmaClip")


def _spread_jvp(primals: Any, tangents: Any, **params: Any) -> tuple[Any, Any]:
    def by_definition(a: jax.Array) -> jax.Array:
        a = a.astype(wide_float(a.dtype))
        deviations = abs(a - nanmedian(a, params["axes"], keepdims=True))
        return _native.mad_to_std * nanmedian(deviations, params["axes"], keepdims=True)

    (spread,) = _spread(*primals, **params)
    tangent = jax.jvp(by_definition, tuple(primals), tuple(tangents))[1]
    return [spread], [jnp.where(jnp.isnan(spread), 0, tangent).astype(spread.dtype)]


_spread, _clip = statistics_op(), statistics_op()
_spread.define_jvp(_spread_jvp)
_clip.define_constant()


@dispatch.jit(1, 2, 3)
def _mad_std(a: jax.Array, axes: tuple[int, ...], ignore_nan: bool, keepdims: bool) -> jax.Array:
    (spread,) = _spread(a, statistic=Statistic.MAD_STD, axes=axes, ignore_nan=ignore_nan)
    return spread if keepdims else spread.squeeze(axes)


def mad_std(
    a: ArrayLike, axis: Axis = None, *, ignore_nan: bool = False, keepdims: bool = False
) -> jax.Array:
    """Estimates a standard deviation as 1.4826 times the median of `|a - median(a)|`.

    It is computed in float64 and rounded once, to the dtype of `median(a)`.

    Args:
      a: an array of floats or integers, with any shape and sharding.
      axis: the dimensions to reduce. None means all.
      ignore_nan: whether to leave NaNs out. If not, a slice that has one gives NaN.
      keepdims: whether the reduced dimensions stay, with extent 1.
    """
    a = as_array("a", a)
    flags = as_flag("ignore_nan", ignore_nan), as_flag("keepdims", keepdims)
    spread: jax.Array = _mad_std(a, as_axes(axis, a.ndim), *flags)
    return spread


@dispatch.jit(2, 3, 4, 5)
def _sigma_clip(
    x: jax.Array,
    sigmas: list[Floats],
    axes: tuple[int, ...],
    most_rounds: int,
    centers_on_mean: int,
    spreads_by_mad: int,
) -> SigmaClip:
    *answers, mask = _clip(
        x,
        *(as_tail(sigma, x.ndim) for sigma in sigmas),
        statistic=Statistic.SIGMA_CLIP,
        axes=axes,
        most_rounds=most_rounds,
        centers_on_mean=centers_on_mean,
        spreads_by_mad=spreads_by_mad,
        index_bytes=index_dtype("x", math.prod(x.shape[axis] for axis in axes)).itemsize,
    )
    return SigmaClip(mask, *(answer.squeeze(axes) for answer in answers))


def _as_sigma(name: str, value: Any) -> Floats:
    sigma = as_floats(name, value)
    check_scalar(name, sigma)
    if isinstance(sigma, np.ndarray) and not sigma >= 0:
        raise ValueError(f"{name} must not be negative or NaN, but is {sigma}")
    return packed_floats(sigma)


def _as_rounds(maxiters: Any) -> int:
    """Zero stands for no limit."""
    if maxiters is None or (isinstance(maxiters, float | np.floating) and maxiters == math.inf):
        return 0
    rounds = as_integer("maxiters", maxiters, "None or an integer")
    if rounds < 0:
        raise ValueError(f"maxiters must not be negative, but is {rounds}; None means no limit")
    return min(rounds, 2**63 - 1)


def sigma_clip(
    x: ArrayLike,
    sigma: ArrayLike = 3.0,
    *,
    sigma_lower: ArrayLike | None = None,
    sigma_upper: ArrayLike | None = None,
    maxiters: int | float | None = 5,
    cenfunc: str = "median",
    stdfunc: str = "std",
    axis: Axis = None,
) -> SigmaClip:
    """Rejects what lies more than `sigma` deviations from the center, over and over.

    The mask and the bounds are those that astropy gives on x converted to float64. No gradient
    flows through the result.

    Args:
      x: an array of floats or integers, with any shape and sharding.
      sigma: a scalar, which may be traced.
      sigma_lower: replaces sigma below the center. Unlike in astropy, 0 means 0.
      sigma_upper: replaces sigma above the center.
      maxiters: the most rounds. With None, 0 or inf, it goes on until nothing more is rejected.
      cenfunc: "median" or "mean".
      stdfunc: "std" or "mad_std".
      axis: the dimensions along which to clip. None means all.
    """
    x = as_array("x", x)
    both = _as_sigma("sigma", sigma)
    sides = {"sigma_lower": sigma_lower, "sigma_upper": sigma_upper}
    clipped: SigmaClip = _sigma_clip(
        x,
        [both if own is None else _as_sigma(name, own) for name, own in sides.items()],
        as_axes(axis, x.ndim),
        _as_rounds(maxiters),
        as_choice("cenfunc", cenfunc, ("median", "mean")),
        as_choice("stdfunc", stdfunc, ("std", "mad_std")),
    )
    return clipped
