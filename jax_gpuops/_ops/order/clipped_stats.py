"""astropy's `sigma_clipped_stats`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import (
    Array,
    check_scalar,
)
from jax_gpuops._core.scalars import as_floats
from jax_gpuops._core.units import in_unit, unit_of
from jax_gpuops._ops.order.clip import as_rule, as_sigmas, clipped
from jax_gpuops._ops.order.statistics import (
    Axis,
    as_data,
    as_mask,
    both,
)
from jax_gpuops._ops.outliers.mask import notnear_center


def _differs(data: Array, value: Any) -> Any:
    """The opposite of `numpy.ma.masked_values`, with its tolerances."""
    check_scalar("mask_value", value)
    if not jnp.issubdtype(data.dtype, jnp.floating):
        radius: Any = 0
    elif isinstance(value := as_floats("mask_value", value), np.ndarray):
        radius = 1e-8 + 1e-5 * abs(value) if np.isfinite(value) else 0
    else:
        radius = jnp.where(jnp.isfinite(value), 1e-8 + 1e-5 * abs(value), 0)
    # A clip leaves NaN out anyway, and nothing lies outside a NaN.
    return notnear_center(data, value, radius) | (value != value)


def sigma_clipped_stats(
    data: ArrayLike,
    mask: ArrayLike | None = None,
    mask_value: ArrayLike | None = None,
    sigma: ArrayLike = 3.0,
    sigma_lower: ArrayLike | None = None,
    sigma_upper: ArrayLike | None = None,
    maxiters: int | float | None = 5,
    cenfunc: str = "median",
    stdfunc: str = "std",
    std_ddof: int = 0,
    axis: Axis = None,
    grow: bool | float | None = False,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """Returns the mean, median and standard deviation after a sigma clip, as astropy does.

    Args:
      data: an array of floats or integers, with any shape and sharding. It may be a masked array.
      mask: bools that broadcast to the data, and are True for the elements to leave out.
      mask_value: a scalar. It leaves out the integers that equal it, or the floats that are close
        to it, as `numpy.ma.masked_values` does.
      grow: not supported. It is here so that astropy's default can be passed.

    The other arguments are those of `sigma_clip`.
    """
    if grow:
        raise NotImplementedError("grow is not supported; dilate the mask of sigma_clip instead")
    unit, (data, where) = unit_of(data), as_data("data", data, None)
    if mask is not None:
        where = both(where, ~as_mask("mask", mask, "data", data))
    if mask_value is not None:
        where = both(where, _differs(data, in_unit("mask_value", mask_value, unit)))
    sigmas = as_sigmas(sigma, sigma_lower, sigma_upper)
    rule = as_rule(data.ndim, axis, maxiters, cenfunc, stdfunc, std_ddof)
    # Without an axis, astropy describes the survivors, and so no rejected value returns.
    rule = rule._replace(readmits=axis is not None, with_mask=False)
    results = clipped(data, where, sigmas, rule, False)
    return results["mean"], results["median"], results["std"]
