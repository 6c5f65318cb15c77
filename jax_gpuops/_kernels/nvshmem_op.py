"""A user's kernel that calls NVSHMEM. It runs on one GPU's arrays, in order with the barriers."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from jax_gpuops._core import symmetric, widths
from jax_gpuops._core.call import Call
from jax_gpuops._kernels.declaration import DTYPES
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._primitives import ordered


class NvshmemOp:
    """Takes a KernelOp's place. Its kernel is compiled while it is traced, and only for CUDA."""

    def __init__(self, interface: Interface, implement: Callable[[str, Call], Any]) -> None:
        self.interface, self._implement = interface, implement

    def __call__(self, **arguments: Any) -> dict[str, Any]:
        declaration, signature = self.interface.declaration, self.interface.signature
        symmetric.require_running(declaration.name)
        given, counts, parameters = signature.flatten(arguments)
        pairs = list(zip(declaration.operands, given, strict=True))
        ones = (1,) * max(len(value.shape) - len(item.core) for item, value in pairs)
        types = [jax.ShapeDtypeStruct(ones * i.symmetric + v.shape, v.dtype) for i, v in pairs]
        call = Call(signature, counts, parameters, types)
        # The handler puts each buffer in the place of an empty array.
        numbers = [
            symmetric.number_of(i.name, v) if i.symmetric else 0 for i, v in pairs if not i.inout
        ]

        def call_handler(operands: Any, results: Any, own: Mapping[str, Any]) -> Any:
            own = {**own, "symmetric": numbers}
            return ordered.call(declaration.name, "nvshmem_kernel", operands, results, own)

        with widths.x64_for(DTYPES[item.type] for item, _ in pairs if not item.symmetric):
            arrays = [
                jnp.zeros((*ones, 0), bool) if item.symmetric else value.astype(item.type)
                for item, value in pairs
            ]
            launch = self._implement("cuda", call)
            return call.named_results(launch.run(self.interface, call, arrays, call_handler))
