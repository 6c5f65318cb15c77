"""The smallest complete op. docs/adding-an-op.md walks through it."""

from typing import Any

import jax
from jax.typing import ArrayLike

from jax_gpuops._core.arguments import FLOAT8_DTYPES, NUMBER_DTYPES
from jax_gpuops._core.inputs import as_array, read, unmasked
from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives import dispatch
from jax_gpuops._primitives.op import Op

_DTYPES = NUMBER_DTYPES - FLOAT8_DTYPES

_add = Op(
    "add_vectors",
    Signature([Operand("a", "T"), Operand("b", "T")], [Result("sum", "T")], broadcasts=False),
)
_add.define_linear(transpose=lambda sum: {"a": sum, "b": sum})


@dispatch.jit(2)
def _add_vectors(a: jax.Array, b: jax.Array, dtype: Any) -> Any:
    wider = max(a.dtype, b.dtype, key=lambda own: own.itemsize)
    return _add(a=a.astype(wider), b=b.astype(wider))["sum"].astype(dtype)


def add_vectors(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """Returns `a + b` for two arrays of one shape and dtype. Integers wrap.

    This shows how an op is built. `a + b` is as fast, and XLA can fuse it with its neighbours.

    Example:
      >>> print(jax_gpuops.add_vectors([1, 2], [3, 4]))
      [4 6]
    """
    first = read("a", a, _DTYPES)
    a, b = unmasked("a", first), as_array("b", b, _DTYPES, [first.unit])
    # With x64 off, host data of 64 bits goes with an array of 32, whose dtype the sum keeps.
    if jax.dtypes.canonicalize_dtype(a.dtype) != jax.dtypes.canonicalize_dtype(b.dtype):
        raise TypeError(f"b must have a's dtype {a.dtype}, not {b.dtype}")
    if a.shape != b.shape:
        raise ValueError(f"b must have a's shape {a.shape}, not {b.shape}")
    total: jax.Array = _add_vectors(a, b, min(a.dtype, b.dtype, key=lambda own: own.itemsize))
    return total
