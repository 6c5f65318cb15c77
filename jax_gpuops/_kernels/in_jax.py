"""Lets a JAX function of one loop element stand in for a CUDA kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops._core.call import Call
from jax_gpuops._kernels import values
from jax_gpuops._kernels.declaration import DTYPES
from jax_gpuops._kernels.implementations import Function
from jax_gpuops._kernels.interface import Interface


def implement(
    function: Callable[..., Any], names: Sequence[str], interface: Interface, call: Call
) -> Function:
    """`names` are those of all operands. The function gets None for one that is absent."""
    own = interface.declaration
    static = values.static_values(own, call["static"])

    def on_element(*arrays: jax.Array) -> list[jax.Array]:
        extents = own.extents(own.sizes_in(array.shape for array in arrays), call["static"])
        named = {item.name: array for item, array in zip(own.operands, arrays, strict=True)}
        answer = function(*map(named.get, names), **static)
        results = list(map(jnp.asarray, answer if isinstance(answer, tuple | list) else [answer]))
        shapes = [item.shape(extents) for item in own.results]
        if (found := [result.shape for result in results]) != shapes:
            raise ValueError(
                f"the CPU function of {own.name} must return the shapes {shapes} for one loop "
                f"element, not {found}"
            )
        return [a.astype(DTYPES[item.type]) for a, item in zip(results, own.results, strict=True)]

    def on_loop(size: jax.Array, *arrays: jax.Array) -> list[jax.Array]:
        axes = [None if item.uniform else 0 for item in own.operands]
        return jax.vmap(on_element, axes, axis_size=size.shape[0])(*arrays)

    return Function(on_loop)
