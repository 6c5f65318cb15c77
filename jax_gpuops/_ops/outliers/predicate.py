"""The operands of "is x outside center ± radius?", which ffi/ops/outliers/predicate.h reads."""

from typing import Any

from jax_gpuops._core.inputs import Data
from jax_gpuops._core.scalars import Bound, as_bound, bound_argument, bound_operands
from jax_gpuops._core.signature import Operand

BOUNDS = *bound_operands("center"), *bound_operands("radius")
OPERANDS = Operand("x", "T"), *BOUNDS
# With `has_keys`, the two bounds are the keys at an interval's ends.
PARAMETERS = {"flag_nan": bool, "has_keys": bool}
# As both bounds, it flags what is not zero.
ZERO = as_bound("zero", 0, ())


def as_bounds(x: Data, center: Any, radius: Any) -> tuple[Bound, Bound]:
    shape = x.array.shape
    return as_bound("center", center, shape, x.unit), as_bound("radius", radius, shape, x.unit)


def bounds(center: Bound, radius: Bound, rank: int) -> dict[str, Any]:
    arrays = bound_argument("center", center, rank) | bound_argument("radius", radius, rank)
    return {**arrays, "has_keys": False}
