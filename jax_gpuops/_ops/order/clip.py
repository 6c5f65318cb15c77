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
from jax_gpuops._core.op import Arrays
from jax_gpuops._core.scalars import Floats, as_floats, floats_operand, packed_floats
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._ops.order.distributed import statistic_op
from jax_gpuops._ops.order.quantile import nanmedian
from jax_gpuops._ops.order.statistics import Axis, inexact, wide, workspace_bytes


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


_spread = statistic_op(
    "mad_std",
    Signature(
        [Operand("x", "T")],
        [Result("std", lambda call: inexact(call["T"]), reduced=True)],
        {"axes": tuple, "ignore_nan": bool},
        workspace=workspace_bytes,
    ),
)
_clip = statistic_op(
    "sigma_clip",
    Signature(
        [
            Operand("x", "T"),
            Operand("sigma_lower", core=(1, "lower_words")),
            Operand("sigma_upper", core=(1, "upper_words")),
        ],
        [
            Result("mask", bool),
            *(Result(n, wide, reduced=True) for n in ("lower", "upper", "mean", "median", "std")),
            Result("count", "index_dtype", reduced=True),
        ],
        {
            "axes": tuple,
            "most_rounds": int,
            "cenfunc": _native.choices["cenfunc"],
            "stdfunc": _native.choices["stdfunc"],
            "index_dtype": np.dtype,
        },
        workspace=workspace_bytes,
    ),
)


def _spread_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    def by_definition(a: jax.Array) -> Any:
        a, axes = a.astype(wide_float(a.dtype)), parameters["axes"]
        deviations = abs(a - nanmedian(a, axes, keepdims=True))
        return _native.constants["mad_to_std"] * nanmedian(deviations, axes, keepdims=True)

    spread = _spread(**primals, **parameters)["std"]
    tangent = jax.jvp(by_definition, (primals["x"],), (tangents["x"],))[1]
    return {"std": spread}, {"std": jnp.where(jnp.isnan(spread), 0, tangent).astype(spread.dtype)}


_spread.define_jvp(_spread_jvp)
_clip.define_constant()


@dispatch.jit(1, 2, 3)
def _mad_std(a: jax.Array, axes: tuple[int, ...], ignore_nan: bool, keepdims: bool) -> Any:
    spread = _spread(x=a, axes=axes, ignore_nan=ignore_nan)["std"]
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
    cenfunc: str,
    stdfunc: str,
) -> SigmaClip:
    results = _clip(
        x=x,
        sigma_lower=floats_operand(sigmas[0], x.ndim),
        sigma_upper=floats_operand(sigmas[1], x.ndim),
        axes=axes,
        most_rounds=most_rounds,
        cenfunc=cenfunc,
        stdfunc=stdfunc,
        index_dtype=index_dtype("x", math.prod(x.shape[axis] for axis in axes)),
    )
    mask = results.pop("mask")
    return SigmaClip(mask, **{name: each.squeeze(axes) for name, each in results.items()})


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
        as_choice("cenfunc", cenfunc, _native.choices["cenfunc"]),
        as_choice("stdfunc", stdfunc, _native.choices["stdfunc"]),
    )
    return clipped
