"""Which values lie outside center ± radius?"""

from typing import Any, overload

import jax
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import as_flag, writing_to
from jax_gpuops._core.op import Op
from jax_gpuops._core.scalars import Bound, as_predicate
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops.outliers import predicate

_mask = Op(
    "notnear_center", Signature(predicate.OPERANDS, [Result("mask", bool)], {"flag_nan": bool})
)


@dispatch.jit(3)
def _notnear_center(x: jax.Array, center: Bound, radius: Bound, flag_nan: bool) -> Any:
    return _mask(x=x, **predicate.bounds(center, radius, x.ndim), flag_nan=flag_nan)["mask"]


@dispatch.jit(4)
def _write_notnear_center(
    out: jax.Ref, x: jax.Array, center: Bound, radius: Bound, flag_nan: bool
) -> None:
    # XLA gives the kernel the Ref's own buffer as its result.
    out[...] = _notnear_center(x, center, radius, flag_nan)


@overload
def notnear_center(
    x: ArrayLike, center: ArrayLike, radius: ArrayLike, *, flag_nan: bool = False, out: None = None
) -> jax.Array: ...
@overload
def notnear_center(
    x: ArrayLike, center: ArrayLike, radius: ArrayLike, *, flag_nan: bool = False, out: jax.Ref
) -> None: ...
def notnear_center(
    x: ArrayLike,
    center: ArrayLike,
    radius: ArrayLike,
    *,
    flag_nan: bool = False,
    out: jax.Ref | None = None,
) -> jax.Array | None:
    """Returns the mask `(x < center - radius) | (x > center + radius)`, computed exactly.

    The bounds are computed in float64, or as exact integers if all three arguments are integers.
    They are never rounded to x's dtype. A NaN bound flags nothing by itself.

    Args:
      x: an array of floats or integers, with any shape and sharding.
      center: a scalar, or an array that broadcasts to x. A Python or NumPy scalar keeps all 64
        bits even with x64 off, and a new value compiles nothing.
      radius: as center. A negative radius flags everything but NaN.
      flag_nan: whether NaN elements count as outside.
      out: a bool `jax.Ref` of x's shape to write the mask into.

    Returns:
      A bool array with x's shape and sharding, or None if `out` is given.
    """
    operands = as_predicate(x, center, radius)
    flag_nan = as_flag("flag_nan", flag_nan)
    if out is None:
        mask: jax.Array = _notnear_center(*operands, flag_nan)
        return mask
    with writing_to(out, operands[0].shape, bool):
        _write_notnear_center(out, *operands, flag_nan)
    return None
