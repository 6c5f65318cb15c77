"""A robust center and radius, from the data itself."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import (
    Array,
    as_axes,
    as_choice,
    as_flag,
    as_integer,
    check_scalar,
    unsigned,
)
from jax_gpuops._core.call import Call
from jax_gpuops._core.inputs import as_data, both, with_rank
from jax_gpuops._core.scalars import Floats, as_floats, floats_operand, packed_floats
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.widths import count_dtype, real_dtype
from jax_gpuops._ops.order import in_rows
from jax_gpuops._ops.order.distributed import Effort, Steps, statistic_op
from jax_gpuops._ops.order.grow import as_radius, with_growth
from jax_gpuops._ops.order.keys import to_keys
from jax_gpuops._ops.order.statistics import DATA, Axis, workspace_bytes
from jax_gpuops._ops.outliers.mask import outside_keys
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays


class SigmaClip(NamedTuple):
    """What `sigma_clip` returns. All but the mask have one number for each slice."""

    #: True where an element is rejected or left out, as NaN and infinities always are.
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


def _workspace_bytes(call: Call) -> Any:
    """The tails are candidates too, and a real image loses a tenth of its pixels to them.

    With mad_std, so many would cost more than they save.
    """
    return workspace_bytes(call, 240 if call["stdfunc"] == "std" else 120)


def _key_dtype(call: Call) -> np.dtype[Any]:
    return unsigned(call["T"])


_SIGNATURE = Signature(
    [
        *DATA,
        Operand("sigma_lower", core=(1, "lower_words")),
        Operand("sigma_upper", core=(1, "upper_words")),
    ],
    [
        # The ends of the keys that a mask keeps.
        *(Result(n, _key_dtype, reduced=True, when="with_mask") for n in ("low", "high")),
        *(Result(n, "dtype", reduced=True) for n in ("lower", "upper", "mean", "median", "std")),
        Result("count", "count_dtype", reduced=True),
    ],
    {
        "axes": tuple,
        "most_rounds": int,
        "cenfunc": _native.choices["cenfunc"],
        "stdfunc": _native.choices["stdfunc"],
        "readmits": bool,
        "std_ddof": int,
        "dtype": np.dtype,
        "count_dtype": np.dtype,
        "with_mask": bool,
    },
    workspace=_workspace_bytes,
)
_clip = statistic_op(Steps("sigma_clip", _SIGNATURE), lambda call: Effort(ranks=4, usual_steps=11))
_clip.define_program(functools.partial(in_rows.program_for, _clip))
_clip.define_constant()
_clip.skip_if_unused("with_mask")


class _Rule(NamedTuple):
    axes: tuple[int, ...]
    most_rounds: int
    cenfunc: str
    stdfunc: str
    std_ddof: int
    dtype: Any
    count_dtype: Any
    readmits: bool = True
    with_mask: bool = True


def _mask(x: jax.Array, where: Any, low: jax.Array, high: jax.Array) -> Any:
    if where is None:
        return outside_keys(x, low, high)
    # XLA reads both in one pass.
    keys = to_keys(x, False)
    return (keys < low) | (keys > high) | ~where


@dispatch.jit(3, 4, 5)
def clipped(
    x: jax.Array, where: Any, sigmas: list[Floats], rule: _Rule, keepdims: bool, radius: float
) -> Arrays:
    def clip(where: Any, sigmas: list[Floats], **changes: Any) -> Arrays:
        lower, upper = (floats_operand(own, x.ndim) for own in sigmas)
        options = rule._asdict() | changes
        found = _clip(x=x, where=where, sigma_lower=lower, sigma_upper=upper, **options)
        if options["with_mask"]:
            found["mask"] = _mask(x, where, found.pop("low"), found.pop("high"))
        return found

    where = with_rank(where, x.ndim)
    if not radius:
        results = clip(where, sigmas)
    else:
        one_round = functools.partial(clip, sigmas=sigmas, most_rounds=1, with_mask=True)
        kept = both(where, jnp.isfinite(x))
        last = with_growth(one_round, kept, rule.axes, radius, rule.most_rounds)
        results = one_round(last["kept"], sigmas=[packed_floats(np.asarray(np.inf))] * 2)
        results |= {"lower": last["lower"], "upper": last["upper"], "mask": ~last["kept"]}
        if not rule.with_mask:
            del results["mask"]
    return {
        name: each if keepdims or name == "mask" else each.squeeze(rule.axes)
        for name, each in results.items()
    }


def _as_sigma(name: str, value: Any) -> Array:
    sigma = as_floats(name, value)
    check_scalar(name, sigma)
    if isinstance(sigma, np.ndarray) and not sigma >= 0:
        raise ValueError(f"{name} must not be negative or NaN, but is {sigma}")
    return sigma


def as_sigmas(sigma: Any, lower: Any, upper: Any) -> list[Array]:
    default, sides = _as_sigma("sigma", sigma), {"sigma_lower": lower, "sigma_upper": upper}
    return [default if own is None else _as_sigma(name, own) for name, own in sides.items()]


def _as_rounds(maxiters: Any) -> int:
    """Zero stands for no limit."""
    if maxiters is None or (isinstance(maxiters, float | np.floating) and maxiters == math.inf):
        return 0
    rounds = as_integer("maxiters", maxiters, "None or an integer")
    if rounds < 0:
        raise ValueError(f"maxiters must not be negative, but is {rounds}; None means no limit")
    return min(rounds, 2**63 - 1)


def as_rule(x: Array, axis: Axis, maxiters: Any, cenfunc: str, stdfunc: str, ddof: Any) -> _Rule:
    if (ddof := as_integer("std_ddof", ddof)) < 0:
        raise ValueError(f"std_ddof must not be negative, but is {ddof}")
    axes = as_axes(axis, x.ndim)
    return _Rule(
        axes,
        _as_rounds(maxiters),
        as_choice("cenfunc", cenfunc, _native.choices["cenfunc"]),
        as_choice("stdfunc", stdfunc, _native.choices["stdfunc"]),
        ddof,
        real_dtype(x),
        count_dtype("x", math.prod(x.shape[own] for own in axes)),
    )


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
    where: ArrayLike | None = None,
    std_ddof: int = 0,
    keepdims: bool = False,
    grow: bool | float | None = False,
) -> SigmaClip:
    """Rejects what lies more than `sigma` deviations from the center, over and over.

    The mask and the bounds are those that astropy gives on x converted to float64. No gradient
    flows through the result.

    Args:
      x: an array of floats or integers, with any shape and sharding. It may be a masked array.
      sigma: a scalar, which may be traced.
      sigma_lower: replaces sigma below the center. Unlike in astropy, 0 means 0.
      sigma_upper: replaces sigma above the center.
      maxiters: the most rounds. With None, 0 or inf, it goes on until nothing more is rejected.
      cenfunc: "median" or "mean".
      stdfunc: "std" or "mad_std".
      axis: the dimensions along which to clip. None means all.
      where: bools or integers that broadcast to x, and are true for the elements that count. The
        others are masked.
      std_ddof: the result's `std` divides by the count less this. As in astropy, the bounds do not
        depend on it.
      keepdims: whether the reduced dimensions stay with extent 1, so that fields broadcast to x.
      grow: a radius in pixels. Each round also rejects whatever lies that near an outlier, along
        `axis`. It is known while tracing.

    Example:
      >>> clip = jax_gpuops.sigma_clip([1, 2, 3, 2, 50], sigma=2)
      >>> print(clip.mask, clip.mean, clip.count)
      [False False False False  True] 2.0 4
    """
    x, where, _ = as_data("x", x, where)
    sigmas = [*map(packed_floats, as_sigmas(sigma, sigma_lower, sigma_upper))]
    rule = as_rule(x, axis, maxiters, cenfunc, stdfunc, std_ddof)
    options = as_flag("keepdims", keepdims), as_radius(grow)
    return SigmaClip(**clipped(x, where, sigmas, rule, *options))
