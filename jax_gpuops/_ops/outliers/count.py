"""How many values lie outside center ± radius?"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike, DTypeLike

from jax_gpuops._core.arguments import as_axes, as_dtype, as_flag
from jax_gpuops._core.inputs import read
from jax_gpuops._core.scalars import Bound
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._core.widths import count_dtype
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._ops.outliers.mask import without_masked
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Arrays, Op
from jax_gpuops._sharding.shard import Shard

# What the kernels count in.
_NATIVE = np.dtype(np.int32), np.dtype(np.uint32), np.dtype(np.int64)

_SIGNATURE = Signature(
    predicate.OPERANDS,
    [Result("counts", "dtype", reduced=True)],
    {"axes": tuple, "dtype": np.dtype, **predicate.PARAMETERS},
    skips_padding=True,
)


def counting_op(
    name: str, signature: Signature, own_share: Callable[[Shard], tuple[Shard, Arrays]]
) -> Op:
    """An op whose counts are rounded to their `dtype` once, at the end.

    `own_share` gives the group that adds them up, and the arguments that keep a kernel to its part.
    """

    def counted(shard: Shard | None, *, dtype: Any, **arguments: Any) -> Arrays:
        group, share = own_share(shard) if shard else (None, {})
        native = dtype if dtype in _NATIVE else jax.dtypes.canonicalize_dtype(np.int64)
        counts = op(**arguments | share, dtype=native)["counts"]
        return {"counts": (group.sum(counts) if group else counts).astype(dtype)}

    op = Op(name, signature, counted)
    op.define_program(
        lambda call: None if call["dtype"] in _NATIVE else functools.partial(counted, None)
    )
    op.define_constant()
    return op


count_op = counting_op("notnear_count", _SIGNATURE, lambda shard: (shard, shard.padding))


@dispatch.jit(3, 4, 5, 6)
def count_outside(
    x: jax.Array,
    center: Bound,
    radius: Bound,
    flag_nan: bool,
    axes: tuple[int, ...],
    keepdims: bool,
    dtype: Any,
) -> jax.Array:
    bounds = predicate.bounds(center, radius, x.ndim)
    counts: jax.Array = count_op(x=x, **bounds, axes=axes, dtype=dtype, flag_nan=flag_nan)["counts"]
    return counts if keepdims else counts.squeeze(axes)


def notnear_count(
    x: ArrayLike,
    center: ArrayLike,
    radius: ArrayLike,
    *,
    axis: int | Sequence[int] | None = None,
    keepdims: bool = False,
    flag_nan: bool = False,
    dtype: DTypeLike | None = None,
) -> jax.Array:
    """Returns `notnear_center(x, center, radius).sum(axis)` in one read, with no mask.

    Args:
      x: as for `notnear_center`. It may be a masked array.
      center: as for `notnear_center`.
      radius: as for `notnear_center`.
      axis: the dimensions to count along. None means all.
      keepdims: whether those stay in the result, with extent 1.
      flag_nan: as for `notnear_center`.
      dtype: that of the counts, by default JAX's default integer type. A float is rounded once.

    Returns:
      The counts. Only counts cross between devices.

    Example:
      >>> print(jax_gpuops.notnear_count([[1, 9, 2], [8, 3, 7]], 2, 1.5, axis=1))
      [1 2]
    """
    data, flag_nan = read("x", x), as_flag("flag_nan", flag_nan)
    bounds, axes = predicate.as_bounds(data, center, radius), as_axes(axis, data.array.ndim)
    length = math.prod(data.array.shape[own] for own in axes)
    counts: jax.Array = count_outside(
        *without_masked(data.array, data.where, *bounds, flag_nan),
        flag_nan,
        axes,
        as_flag("keepdims", keepdims),
        count_dtype("x", length, as_dtype(dtype)),
    )
    return counts
