"""Which values lie outside center ± radius?"""

from typing import Any, overload

import jax
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import as_flag, check_out
from jax_gpuops._core.inputs import read, unmasked
from jax_gpuops._core.scalars import Bound
from jax_gpuops._core.signature import Result, Signature
from jax_gpuops._ops.outliers import predicate
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Op

_mask = Op(
    "notnear_center", Signature(predicate.OPERANDS, [Result("mask", bool)], predicate.PARAMETERS)
)


@dispatch.jit(3)
def _notnear_center(x: jax.Array, center: Bound, radius: Bound, flag_nan: bool) -> Any:
    return _mask(x=x, **predicate.bounds(center, radius, x.ndim), flag_nan=flag_nan)["mask"]


def outside_keys(x: jax.Array, low: jax.Array, high: jax.Array) -> Any:
    """Flags NaN too."""
    return _mask(x=x, center=low, radius=high, has_keys=True, flag_nan=True)["mask"]


def without_masked(
    x: Any, where: Any, center: Bound, radius: Bound, flag_nan: bool
) -> tuple[Any, Bound, Bound]:
    """Operands that flag the same elements, apart from any that `where` leaves out."""
    if where is None:
        return x, center, radius
    return _notnear_center(x, center, radius, flag_nan) & where, predicate.ZERO, predicate.ZERO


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
    They are never rounded to x's dtype.

    Args:
      x: an array of floats or integers, with any shape and sharding.
      center: a scalar, or an array that broadcasts to x. A new value compiles nothing.
      radius: as center. A negative radius flags everything but NaN.
      flag_nan: whether an element counts as outside if it is NaN, or if one of its bounds is.
      out: a bool `jax.Ref` of x's shape to write the mask into.

    Returns:
      A bool array with x's shape and sharding, or None if `out` is given.

    Example:
      >>> print(jax_gpuops.notnear_center([1, 9, 2], center=2, radius=1.5))
      [False  True False]
    """
    data = read("x", x)
    operands = unmasked("x", data), *predicate.as_bounds(data, center, radius)
    flag_nan = as_flag("flag_nan", flag_nan)
    if out is None:
        mask: jax.Array = _notnear_center(*operands, flag_nan)
        return mask
    check_out(out, data.array.shape, bool)
    _write_notnear_center(out, *operands, flag_nan)
    return None
