"""A robust standard deviation."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops import _native
from jax_gpuops._core.arguments import as_axes, as_flag, wide_float
from jax_gpuops._core.inputs import as_data, with_rank
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops.order import in_rows
from jax_gpuops._ops.order.distributed import Effort, Steps, statistic_op
from jax_gpuops._ops.order.quantile import nanmedian
from jax_gpuops._ops.order.statistics import DATA, Axis, median_dtype, workspace_bytes
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays

_SIGNATURE = Signature(
    DATA,
    [Result("std", "dtype", reduced=True)],
    {"axes": tuple, "ignore_nan": bool, "dtype": np.dtype},
    workspace=workspace_bytes,
)
_spread = statistic_op(Steps("mad_std", _SIGNATURE), lambda call: Effort(ranks=4, usual_steps=11))
_spread.define_program(functools.partial(in_rows.program_for, _spread))


def _spread_jvp(primals: Arrays, tangents: Arrays, **parameters: Any) -> tuple[Arrays, Arrays]:
    def by_definition(a: jax.Array) -> Any:
        a, axes, where = a.astype(wide_float(a.dtype)), parameters["axes"], primals.get("where")
        offsets = a - nanmedian(a, axes, keepdims=True, where=where)
        deviation = nanmedian(offsets, axes, keepdims=True, where=where, absolute=True)
        return _native.constants["mad_to_std"] * deviation

    spread = _spread(**primals, **parameters)["std"]
    tangent = jax.jvp(by_definition, (primals["x"],), (tangents["x"],))[1]
    return {"std": spread}, {"std": jnp.where(jnp.isnan(spread), 0, tangent).astype(spread.dtype)}


_spread.define_jvp(_spread_jvp)


@dispatch.jit(2, 3, 4, 5)
def _mad_std(
    a: jax.Array, where: Any, axes: tuple[int, ...], dtype: Any, ignore_nan: bool, keepdims: bool
) -> Any:
    where = with_rank(where, a.ndim)
    spread = _spread(x=a, where=where, axes=axes, ignore_nan=ignore_nan, dtype=dtype)["std"]
    return spread if keepdims else spread.squeeze(axes)


def mad_std(
    a: ArrayLike,
    axis: Axis = None,
    *,
    ignore_nan: bool = False,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> jax.Array:
    """Estimates a standard deviation as 1.4826 times the median of `|a - median(a)|`.

    It is computed in float64 and rounded once, to the dtype of `median(a)`.

    Args:
      a: an array of floats or integers, with any shape and sharding. It may be a masked array.
      axis: the dimensions to reduce. None means all.
      ignore_nan: whether to leave NaNs out. If not, a slice that has one gives NaN.
      keepdims: whether the reduced dimensions stay, with extent 1.
      where: bools or integers that broadcast to a, and are true for the elements that count.

    Example:
      >>> print(jax_gpuops.mad_std([1, 2, 3, 4, 500]))
      1.482602218505602
    """
    a, where, _ = as_data("a", a, where)
    flags = as_flag("ignore_nan", ignore_nan), as_flag("keepdims", keepdims)
    spread: jax.Array = _mad_std(a, where, as_axes(axis, a.ndim), median_dtype(a), *flags)
    return spread
