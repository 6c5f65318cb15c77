"""The operands of "is x outside center ± radius?", which ffi/ops/outliers/predicate.h reads."""

import jax

from jax_gpuops._core.scalars import Bound, bound_operand
from jax_gpuops._core.signature import Operand

BOUNDS = Operand("center", core=("center_words",)), Operand("radius", core=("radius_words",))
OPERANDS = Operand("x", "T"), *BOUNDS


def bounds(center: Bound, radius: Bound, rank: int) -> dict[str, jax.Array]:
    return {"center": bound_operand(center, rank), "radius": bound_operand(radius, rank)}
