"""How many values lie outside center ± radius?"""

import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.core import ShapedArray
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_axes, as_flag, index_dtype
from jax_gpuops._core.frame import Frame
from jax_gpuops._core.grid import Grid
from jax_gpuops._core.op import Op
from jax_gpuops._core.scalars import Bound, aligned, as_predicate


def _result(
    frame: Frame, *operands: ShapedArray, axes: Sequence[int], index_bytes: int, flag_nan: bool
) -> list[ShapedArray]:
    return [frame.array(frame.reduced(axes), f"i{index_bytes}")]


def _sum_over_shards(grid: Grid, *operands: jax.Array, **params: Any) -> list[jax.Array]:
    (partial,) = count_op.on_grid(grid, *operands, located=True, **params)
    return [partial.sum(params["axes"], partial.dtype, keepdims=True)]


count_op: Op = Op("notnear_count", _result, sharded=_sum_over_shards)


@dispatch.jit(3, 4, 5)
def count_outside(
    x: jax.Array,
    center: Bound,
    radius: Bound,
    flag_nan: bool,
    axes: tuple[int, ...],
    keepdims: bool = False,
) -> jax.Array:
    dtype = index_dtype("x", math.prod(x.shape[axis] for axis in axes))
    bounds = aligned(center, x.ndim), aligned(radius, x.ndim)
    (counts,) = count_op(x, *bounds, axes=axes, index_bytes=dtype.itemsize, flag_nan=flag_nan)
    return counts if keepdims else counts.squeeze(axes)


def notnear_count(
    x: ArrayLike,
    center: ArrayLike,
    radius: ArrayLike,
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    flag_nan: bool = False,
) -> jax.Array:
    """Returns `notnear_center(x, center, radius).sum(axis)` in one read, with no mask.

    Args:
      x: as for `notnear_center`.
      center: as for `notnear_center`.
      radius: as for `notnear_center`.
      axis: the dimensions to count along. None means all.
      keepdims: whether those stay in the result, with extent 1.
      flag_nan: whether NaN elements count as outside.

    Returns:
      An array of JAX's default integer type. Only counts cross between devices.
    """
    operands = as_predicate(x, center, radius)
    counts: jax.Array = count_outside(
        *operands,
        as_flag("flag_nan", flag_nan),
        as_axes(axis, operands[0].ndim),
        as_flag("keepdims", keepdims),
    )
    return counts
