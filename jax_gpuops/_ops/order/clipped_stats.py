"""astropy's `sigma_clipped_stats`."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import Array, check_scalar
from jax_gpuops._core.inputs import as_array, as_data, as_flags, both
from jax_gpuops._core.scalars import as_floats, packed_floats
from jax_gpuops._ops.order.clip import as_rule, as_sigmas, clipped
from jax_gpuops._ops.order.grow import as_radius
from jax_gpuops._ops.order.statistics import Axis
from jax_gpuops._ops.outliers.mask import notnear_center
from jax_gpuops._primitives import dispatch


def _marker_and_tolerance(value: Any, dtype: Any, xp: Any = jnp) -> tuple[Any, Any]:
    """The marker was rounded when it was stored among the data.

    It stays in their dtype, since XLA may skip a rounding that is undone.
    """
    marker = value.astype(dtype) if dtype.itemsize < value.dtype.itemsize else value
    return marker, xp.where(xp.isfinite(value), 1e-8 + 1e-5 * abs(value), 0)


def _differs(data: Array, value: Any, unit: Any) -> Any:
    """The opposite of `numpy.ma.masked_values`, with its tolerances."""
    marker, tolerance = as_array("mask_value", value, units=[unit]), 0
    check_scalar("mask_value", marker)
    if jnp.issubdtype(data.dtype, jnp.floating):
        if isinstance(marker := as_floats("mask_value", marker), np.ndarray):
            with np.errstate(all="ignore"):
                marker, tolerance = _marker_and_tolerance(marker, data.dtype, np)
        else:
            marker, tolerance = _traced_marker_and_tolerance(marker, data.dtype)
    # A clip leaves NaN out anyway, and a NaN marker nothing more.
    return notnear_center(data, marker, tolerance, flag_nan=True)


_traced_marker_and_tolerance = dispatch.jit(1)(_marker_and_tolerance)


def _or_sigma(side: Any, sigma: Any) -> Any:
    """astropy takes a side of 0 for one that is not given."""
    if isinstance(side, np.ndarray):
        return side if side else sigma
    return _nonzero_or(side, sigma)


@dispatch.jit()
def _nonzero_or(side: jax.Array, sigma: jax.Array) -> jax.Array:
    return jnp.where(side == 0, sigma.astype(side.dtype), side)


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
      mask: bools or integers that broadcast to the data, and are true for the elements to leave
        out.
      mask_value: a scalar. It leaves out the integers that equal it, or the floats that are close
        to it once it is rounded to their dtype, as `numpy.ma.masked_values` does.
      sigma_lower: replaces sigma below the center, unless it is 0.
      sigma_upper: likewise above.

    The other arguments are those of `sigma_clip`.

    Example:
      >>> print(*jax_gpuops.sigma_clipped_stats([1, 3, -999], mask_value=-999))
      2.0 2.0 1.0
    """
    data, where, unit = as_data("data", data)
    if mask is not None:
        where = both(where, as_flags("mask", mask, "data", data, leaves_out=True))
    if mask_value is not None:
        where = both(where, _differs(data, mask_value, unit))
    sides, default = as_sigmas(sigma, sigma_lower, sigma_upper), as_floats("sigma", sigma)
    sigmas = [packed_floats(_or_sigma(side, default)) for side in sides]
    rule = as_rule(data, axis, maxiters, cenfunc, stdfunc, std_ddof)
    # Without an axis, astropy describes the survivors, and so no rejected value returns.
    rule = rule._replace(readmits=axis is not None, with_mask=False)
    results = clipped(data, where, sigmas, rule, False, as_radius(grow))
    return results["mean"], results["median"], results["std"]
