"""A filter's derivatives: the elements of a window that equal its result share it equally."""

from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops import _native
from jax_gpuops._core.arguments import wide_float
from jax_gpuops._core.boundary import MODES
from jax_gpuops._core.signature import Operand, Result
from jax_gpuops._ops.filter.windows import window_op
from jax_gpuops._primitives.op import Arrays

_ties = window_op(
    "window_ties",
    [Operand("targets", "T"), Operand("moves", optional=True)],
    Result("sums", lambda call: wide_float(call["T"])),
    {"sum": list(_native.choices["window_sum"])},
    with_halos=["input", "moves"],
    looks_back=True,
)


def _transposed(sums: jax.Array, input: Any, targets: Any, sum: str, **others: Any) -> Arrays:
    other = "transposed" if sum == "moves" else "moves"
    return {"moves": _ties(input=targets, targets=input, moves=sums, sum=other, **others)["sums"]}


_ties.define_linear(_transposed, fixed=["input", "fill", "targets"])


def filtered_tangent(primals: Arrays, tangents: Arrays, filtered: Any, **window: Any) -> jax.Array:
    """In float32 or wider."""
    real, operands = wide_float(filtered.dtype), dict(primals)
    where, has_fill = operands.pop("where", None), MODES.index("constant") in window["modes"]

    def over_ties(sum: str, moves: Any = None) -> Any:
        if moves is not None and where is not None:
            moves = jnp.where(where, moves, real.type(0))
        return _ties(**operands, targets=filtered, sum=sum, moves=moves, **window)["sums"]

    total = jnp.zeros_like(filtered, real)
    if tangents["input"] is not None:
        total = over_ties("moves", tangents["input"].astype(real))
    if tangents["fill"] is not None and has_fill:
        total += over_ties("fill_ties") * tangents["fill"].astype(real)
    if where is None:
        ties = over_ties("ties")
    else:
        ties = over_ties("moves", jnp.ones_like(filtered, real))
        ties += over_ties("fill_ties") if has_fill else 0
    tangent: jax.Array = total / jnp.maximum(ties, 1)
    return tangent
