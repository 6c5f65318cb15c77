"""The smallest complete op. docs/adding-an-op.md walks through it."""

from typing import Any

import jax
from jax.typing import ArrayLike

from jax_gpuops._core import dispatch
from jax_gpuops._core.arguments import FLOAT8_DTYPES, NUMBER_DTYPES, as_array
from jax_gpuops._core.op import Op
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._core.units import in_unit, unit_of

_DTYPES = NUMBER_DTYPES - FLOAT8_DTYPES

_add = Op(
    "add_vectors",
    Signature([Operand("a", "T"), Operand("b", "T")], [Result("sum", "T")], broadcasts=False),
)
_add.define_linear(transpose=lambda sum: {"a": sum, "b": sum})


@dispatch.jit()
def _add_vectors(a: jax.Array, b: jax.Array) -> Any:
    return _add(a=a, b=b)["sum"]


def add_vectors(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """Returns `a + b` for two arrays of one shape and dtype. Integers wrap.

    This shows how an op is built. `a + b` is as fast, and XLA can fuse it with its neighbours.
    """
    a, b = as_array("a", a, _DTYPES), as_array("b", in_unit("b", b, unit_of(a)), _DTYPES)
    if a.dtype != b.dtype:
        raise TypeError(f"b must have a's dtype {a.dtype}, not {b.dtype}")
    if a.shape != b.shape:
        raise ValueError(f"b must have a's shape {a.shape}, not {b.shape}")
    total: jax.Array = _add_vectors(a, b)
    return total
