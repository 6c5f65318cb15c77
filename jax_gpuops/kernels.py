"""Turns a kernel of your own into a JAX op that can be jitted, mapped, sharded and exported.

A *signature* names the operands and results, as in `"T x[d], uniform T w[d] -> T y[d]"`:

- A type is a dtype's name, or a capital letter that the arguments fix.
- The *core* dimensions in brackets reach the kernel whole. The others, the *loop* dimensions,
  broadcast, map and shard.
- A `uniform` operand has core dimensions only, and every shard gets all of it.
- A `symmetric` operand of `cuda` is like that, but is a buffer from `nvshmem.empty`.

Defining an op compiles nothing. That happens when a call is first lowered.
"""

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jax_gpuops._core import extension
from jax_gpuops._core.call import Call
from jax_gpuops._kernels import declaration, generated, in_jax, sources
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.implementations import Foreign, Implementation
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._kernels.kernel import Kernel
from jax_gpuops._kernels.launch import CudaFunction
from jax_gpuops._kernels.monoids import as_monoids
from jax_gpuops._kernels.nvshmem_op import NvshmemOp
from jax_gpuops._kernels.op import KernelOp

__all__ = ["CompileError", "Kernel", "cuda", "elementwise", "from_ffi", "reduction"]

_Source = str | os.PathLike[str]
_Formula = int | str


def elementwise(
    name: str,
    signature: str,
    body: _Source,
    *,
    preamble: _Source = "",
    static: Mapping[str, type] | None = None,
) -> Kernel:
    """An op that runs one C++ body for each loop element, on CUDA and on the CPU.

    Args:
      name: a C identifier, for error messages and profiles.
      signature: the operands and results.
      body: statements that assign to the results, as text or a path. They see the operands, the
        type letters, the core dimensions and the static parameters by name. A 16-bit float is a
        `float` there, and is rounded when it is stored.
      preamble: helper functions and includes.
      static: the types (bool, int or float) of parameters that are known while tracing.

    Example:
      >>> body = "y = x > top ? top : x;"
      >>> cap = jax_gpuops.kernels.elementwise("cap", "T x, T top -> T y", body)
      >>> print(cap(np.float32([1, 9]), 5))
      [1. 5.]
    """
    own = _declared(name, signature, static)
    return Kernel(own, signature, functools.partial(generated.implement, _read(body, preamble), ()))


def reduction(
    name: str,
    signature: str,
    body: _Source,
    *,
    combine: str | Sequence[str],
    identity: Any = None,
    preamble: _Source = "",
    static: Mapping[str, type] | None = None,
) -> Kernel:
    """Like `elementwise`, but the op takes `axis` and `keepdims`, and combines the results.

    It leaves out the masked elements of a masked array.

    Args:
      combine: "sum", "min", "max", "any", "all", or a C++ expression in `a` and `b` that is
        associative and commutative. A sequence gives each result its own.
      identity: for an expression, the number or C++ expression that changes nothing. A sequence
        gives each result its own, with None for one that needs none.

    Example:
      >>> norm = jax_gpuops.kernels.reduction("norm", "T x -> T y", "y = x * x;", combine="sum")
      >>> print(norm(np.float32([[1, 2], [3, 4]]), axis=1))
      [ 5. 25.]
    """
    own = _declared(name, signature, static)
    if cored := [item.name for item in own.results if item.core]:
        raise ValueError(f"a reduction's result {cored[0]} cannot have core dimensions")
    declaration.check_distinct(
        [*(item.name for item in own.operands), *dict(own.static), "axis", "keepdims"]
    )
    declaration.check_counts(2 * len(own.results), 0)
    monoids = as_monoids(len(own.results), combine, identity)
    implement = functools.partial(generated.implement, _read(body, preamble), monoids)
    return Kernel(own, signature, implement, monoids)


def cuda(
    name: str,
    signature: str,
    source: _Source,
    *,
    static: Mapping[str, type] | None = None,
    function: str | None = None,
    arguments: str | Sequence[str] | None = None,
    grid: _Formula | Sequence[_Formula] | None = None,
    block: _Formula | Sequence[_Formula] = 256,
    shared_memory: _Formula = 0,
    scratch: str = "",
    zeroed: str | Sequence[str] = (),
    options: Sequence[str] = (),
    cpu: _Source | Callable[..., Any] | None = None,
    cpu_preamble: _Source = "",
) -> Kernel:
    """An op that launches a `__global__` function of yours on each shard.

    A *formula* is an integer, or text such as "ceil_div(size, 4 * block)". It may use `size` (the
    shard's number of loop elements), the core dimensions, static integers, `block` and `blocks`
    (the threads in a block, and the blocks in the grid), + - * // %, `ceil_div`, `min`, `max` and
    `sizeof`.

    A source that includes `nvshmem.h`, or takes a `symmetric` buffer, is linked with NVSHMEM. Its
    calls keep their order with `nvshmem.barrier_all`, and it may have no results.

    Args:
      name: a C identifier.
      signature: the operands and results. The kernel gets contiguous arrays, loop dimensions first.
      source: device code, as text or a path.
      static: the types (bool, int or float) of parameters that are known while tracing.
      function: the kernel. Its template arguments may be type letters and static parameters. By
        default it is `name`, with the letters in the order of the signature.
      arguments: what its parameters get, in order: names or formulas. By default the operands,
        results, scratch buffers, `size`, the core dimensions, and the static parameters. A uniform
        scalar may be taken by value. A parameter of the wrong type is a `CompileError`.
      grid: up to three formulas. By default there is a thread for each loop element, or a block
        if it has core dimensions.
      block: up to three formulas.
      shared_memory: the formula for the bytes of dynamic shared memory.
      scratch: further buffers, such as "float32 sums[blocks], uint32 done[1]".
      zeroed: the results and scratch buffers that start as zeros.
      options: further options for NVRTC.
      cpu: the op on the CPU: a body as for `elementwise`, or a JAX function of one loop element
        that takes the static parameters as keywords.
      cpu_preamble: the preamble of that body.

    Example:
      >>> source = '''
      ... __global__ void twice(const float* x, float* y, long long size) {
      ...   long long i = blockIdx.x * 256ll + threadIdx.x;
      ...   if (i < size) y[i] = 2 * x[i];
      ... }'''
      >>> signature = "float32 x -> float32 y"
      >>> twice = jax_gpuops.kernels.cuda("twice", signature, source, cpu="y = 2 * x;")
      >>> print(twice(np.float32([1, 9])))
      [ 2. 18.]
    """
    own = _declared(name, signature, static, takes_symmetric=True)
    on_cuda = CudaFunction(
        own,
        sources.read("source", source),
        function=function,
        arguments=arguments,
        grid=grid,
        block=block,
        shared_memory=shared_memory,
        scratch=scratch,
        zeroed=zeroed,
        options=options,
    )
    if on_cuda.calls_nvshmem and cpu is not None:
        raise ValueError(f"{name} uses NVSHMEM, which has no counterpart on the CPU; leave out cpu")
    files = {} if cpu is None or callable(cpu) else _read(cpu, cpu_preamble)

    def implement(
        interface: Interface, letters: Mapping[str, str], platform: str, call: Call
    ) -> Implementation:
        if platform == "cuda":
            return on_cuda.implement(interface, letters, call)
        if cpu is None:
            raise NotImplementedError(
                f"{name} has only a CUDA kernel. Put the arrays on a GPU, or give kernels.cuda a "
                "C++ body or a JAX function as cpu."
            )
        if callable(cpu):
            return in_jax.implement(cpu, interface, call)
        return generated.implement(files, (), interface, letters, platform, call)

    op_type = NvshmemOp if on_cuda.calls_nvshmem else KernelOp
    return Kernel(own, signature, implement, op_type=op_type)


def from_ffi(target: str, signature: str) -> Kernel:
    """An op that calls a registered XLA FFI target on each shard.

    The target gets contiguous arrays, loop dimensions first, and the call's keyword arguments as
    its attributes, as `jax.ffi.ffi_call` would pass them. A dimension that only results have is
    the integer attribute of that name.

    Example:
      This handler comes with jaxlib. It finds the Cholesky factor of each column-major matrix.

      >>> from jax.numpy.linalg import cholesky
      >>> with jax.default_device(jax.devices("cpu")[0]):
      ...     _ = cholesky(np.eye(2))  # Has JAX load LAPACK.
      ...     signature = "float32 a[n, n] -> float32 factor[n, n], int32 info"
      ...     potrf = jax_gpuops.kernels.from_ffi("lapack_spotrf_ffi", signature)
      ...     factor, info = potrf(np.float32([[4, 0], [0, 9]]), uplo=np.uint8(ord("L")))
      >>> print(factor.diagonal(), info)
      [2. 3.] 0
    """
    if not isinstance(target, str) or not target:
        raise TypeError(f"target must be the name of an FFI target, not {target!r}")
    own = declaration.parse(target, signature, None)
    extension.foreign_targets.add(target)
    return Kernel(own, signature, lambda *_: Foreign(target), takes_attributes=True)


def _declared(
    name: str, signature: str, static: Any, takes_symmetric: bool = False
) -> declaration.Declaration:
    if not declaration.is_name(name):
        raise ValueError(f"a kernel's name must be a C identifier, not {name!r}")
    return declaration.parse(name, signature, {} if static is None else static, takes_symmetric)


def _read(body: _Source, preamble: _Source) -> sources.Files:
    return sources.read("body", body) | sources.read("preamble", preamble)
