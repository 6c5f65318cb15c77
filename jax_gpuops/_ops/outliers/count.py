"""How many values lie outside center ± radius?"""

import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_axes, as_flag, index_dtype
from jax_gpuops._core.op import Arrays, Op
from jax_gpuops._core.scalars import Bound, as_predicate
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._sharding.shard import Shard

_SIGNATURE = Signature(
    predicate.OPERANDS,
    [Result("counts", "index_dtype", reduced=True)],
    {"axes": tuple, "index_dtype": np.dtype, "flag_nan": bool},
    skips_padding=True,
)


def _sum_over_shards(shard: Shard, **arguments: Any) -> Arrays:
    return {"counts": shard.sum(count_op(**arguments | shard.padding)["counts"])}


count_op: Op = Op("notnear_count", _SIGNATURE, _sum_over_shards)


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
    bounds = predicate.bounds(center, radius, x.ndim)
    results = count_op(x=x, **bounds, axes=axes, index_dtype=dtype, flag_nan=flag_nan)
    counts: jax.Array = results["counts"]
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
