"""Keeps a flattened result sharded."""

import jax
import jax.numpy as jnp

from jax_gpuops._core.signature import Operand, Result, Signature
from jax_gpuops._primitives.op import Op

# It only tells XLA that two vectors have one sharding.
_alike = Op(
    "shard_alike",
    Signature(
        [Operand("vector", "T"), Operand("other", bool)], [Result("same", "T")], broadcasts=False
    ),
)
_alike.define_program(lambda call: lambda vector, other: {"same": vector})
_alike.define_linear(lambda same, other: {"vector": same})


def shared_out(vector: jax.Array, x: jax.Array) -> jax.Array:
    """Has Auto axes shard a flattened result, whichever dimension of x they split.

    A sharding rule can name only one. XLA never computes the other vectors.
    """
    mesh = jax.typeof(x).sharding.mesh
    if not mesh.auto_axes or mesh.explicit_axes or not isinstance(x.size * vector.size, int):
        return vector
    for axis in (axis for axis in range(1, x.ndim) if x.shape[axis] > 1):
        other = jnp.moveaxis(jax.lax.stop_gradient(x).astype(bool), axis, 0).ravel()
        other = jax.lax.pad(other, False, [(0, vector.size - x.size, 0)])
        vector = _alike(vector=vector, other=other)["same"]
    return vector


def without_axes(result: jax.Array, x: jax.Array, axes: tuple[int, ...]) -> jax.Array:
    """From a `flat` result, which is one if there are several axes."""
    return shared_out(result.squeeze(range(x.ndim)), x) if len(axes) > 1 else result
