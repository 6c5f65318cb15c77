"""Lets a JAX function of one loop element stand in for a CUDA kernel."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops._core.call import Call
from jax_gpuops._kernels import values
from jax_gpuops._kernels.declaration import DTYPES
from jax_gpuops._kernels.implementations import Function
from jax_gpuops._kernels.interface import Interface


def implement(function: Callable[..., Any], interface: Interface, call: Call) -> Function:
    own = interface.declaration
    pairs = zip(own.static, call["static"], strict=True)
    static = {name: values.static_value(kind, bits) for (name, kind), bits in pairs}

    def on_element(*arrays: jax.Array) -> list[jax.Array]:
        sizes: dict[Any, Any] = dict(static)
        for item, array in zip(own.operands, arrays, strict=True):
            sizes.update(zip(item.core, array.shape, strict=True))
        answer = function(*arrays, **static)
        results = list(map(jnp.asarray, answer if isinstance(answer, tuple | list) else [answer]))
        shapes = [tuple(sizes.get(size, size) for size in item.core) for item in own.results]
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
