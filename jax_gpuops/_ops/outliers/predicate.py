"""The operands of "is x outside center ± radius?", which ffi/ops/outliers/predicate.h reads."""

import jax

from jax_gpuops._core.scalars import Bound, bound_argument, bound_operands
from jax_gpuops._core.signature import Operand

BOUNDS = *bound_operands("center"), *bound_operands("radius")
OPERANDS = Operand("x", "T"), *BOUNDS


def bounds(center: Bound, radius: Bound, rank: int) -> dict[str, jax.Array]:
    return bound_argument("center", center, rank) | bound_argument("radius", radius, rank)
