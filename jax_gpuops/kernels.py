"""Turns a kernel of your own into a JAX op that can be jitted, mapped, sharded and differentiated.

A *signature* names the operands and results, as in `"T x[d], uniform T w[d] -> T y[d]"`:

- A type is a dtype's name, or a capital letter that the arguments fix.
- The *core* dimensions in brackets reach the kernel whole. Each is a name, a number or a formula.
  The others, the *loop* dimensions, broadcast, map and shard.
- A `uniform` operand has core dimensions only, and every shard gets all of it.
- An `inout` operand is updated in its own buffer, and returned before the results.
- An `optional` operand may be None, or left out.
- A `symmetric` operand of `cuda` is uniform, and is a buffer from `nvshmem.empty`.

A *rule*, given as `vjp` or `jvp`, is a kernel or a JAX function of one loop element. It takes by
name what it needs of the operands, the results and the static parameters. `d_x` is the cotangent or
tangent of `x`. A `vjp` takes those of the results and gives those of the operands, in order, and a
`jvp` does the reverse.

Defining an op compiles nothing. That happens when a call is first lowered.
"""

import functools
import os
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from jax_gpuops._core import extension
from jax_gpuops._core.call import Call
from jax_gpuops._kernels import declaration, generated, in_jax, sources
from jax_gpuops._kernels.bodies import Body
from jax_gpuops._kernels.declaration import Declaration
from jax_gpuops._kernels.errors import CompileError
from jax_gpuops._kernels.implementations import Foreign, Implementation
from jax_gpuops._kernels.interface import Interface
from jax_gpuops._kernels.kernel import Definition, Kernel, declaration_of
from jax_gpuops._kernels.launch import CudaFunction
from jax_gpuops._kernels.monoids import as_monoid
from jax_gpuops._kernels.rules import Rules, as_rule

__all__ = ["CompileError", "Kernel", "cuda", "elementwise", "from_ffi", "reduction", "rowwise"]

_Source = str | os.PathLike[str]
_Formula = int | str
_Rule = Callable[..., Any] | None


def elementwise(
    name: str,
    signature: str,
    body: _Source,
    *,
    preamble: _Source = "",
    static: Mapping[str, type] | None = None,
    vjp: _Rule = None,
    jvp: _Rule = None,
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
      vjp: a rule for reverse mode. With no rule, the body itself is differentiated.
      jvp: a rule for forward mode, which is transposed if there is no `vjp`.

    Example:
      >>> cube = jax_gpuops.kernels.elementwise("cube", "T x -> T y", "y = x * x * x;")
      >>> print(cube(np.float32([1, 2])), jax.grad(cube)(2.0))
      [1. 8.] 12.0
    """
    own = _declared(name, signature, static, ["inout", "optional"])
    return _of_body(own, signature, Body(_read(body, preamble)), vjp, jvp)


def rowwise(
    name: str,
    signature: str,
    body: _Source,
    *,
    preamble: _Source = "",
    static: Mapping[str, type] | None = None,
    vjp: _Rule = None,
    jvp: _Rule = None,
) -> Kernel:
    """Like `elementwise`, but for long rows: on a GPU, a warp or a block shares the body's loops.

    Those are `row_sum(i, n, term)`, `row_max` and `row_min`, and `row_for(i, n, statements)`, in
    which alone an array can be written. Each takes `i` from 0 to `n - 1`, in any order.

    Example:
      >>> body = "const T total = row_sum(i, d, x[i]); row_for(i, d, y[i] = x[i] / total);"
      >>> shares = jax_gpuops.kernels.rowwise("shares", "T x[d] -> T y[d]", body)
      >>> print(shares(np.float32([1, 3])))
      [0.25 0.75]
    """
    own = _declared(name, signature, static, ["inout", "optional"])
    return _of_body(own, signature, Body(_read(body, preamble), by_rows=True), vjp, jvp)


def reduction(
    name: str,
    signature: str,
    body: _Source,
    *,
    combine: str | Sequence[str] | None = None,
    merge: str | None = None,
    identity: Any = None,
    preamble: _Source = "",
    static: Mapping[str, type] | None = None,
    vjp: _Rule = None,
    jvp: _Rule = None,
) -> Kernel:
    """Like `elementwise`, but the op takes `axis` and `keepdims`, and combines the results.

    It leaves out the masked elements of a masked array.

    Args:
      combine: "sum", "min", "max", "any", "all", or a C++ expression in `a` and `b` that is
        associative and commutative. A sequence gives each result its own.
      merge: in place of that, for results that combine together: statements that fold `b` into
        `a`, two structs with a member for each result.
      identity: for an expression or `merge`, the number or C++ expression that changes nothing. A
        sequence gives each result its own, with None for one that needs none.

    Example:
      >>> norm = jax_gpuops.kernels.reduction("norm", "T x -> T y", "y = x * x;", combine="sum")
      >>> print(norm(np.float32([[1, 2], [3, 4]]), axis=1))
      [ 5. 25.]
    """
    own = _declared(name, signature, static, ["optional"])
    declaration.check_distinct(
        [*(item.name for item in own.operands), *dict(own.static), "axis", "keepdims"]
    )
    declaration.check_counts(2 * len(own.results), 0)
    monoid = as_monoid(len(own.results), combine, merge, identity)
    return _of_body(own, signature, Body(_read(body, preamble), monoid), vjp, jvp)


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
    constants: str | Sequence[str] = (),
    include_dirs: Sequence[_Source] = (),
    options: Sequence[str] = (),
    cpu: _Source | Callable[..., Any] | None = None,
    cpu_preamble: _Source = "",
    vjp: _Rule = None,
    jvp: _Rule = None,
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
      source: a whole `.cu` file, as text or a path. Its host code is left out.
      static: the types (bool, int or float) of parameters that are known while tracing.
      function: the kernel. Its template arguments may use type letters, core dimensions and static
        parameters. By default it is `name`, with the letters in the order of the signature.
      arguments: what its parameters get, in order: names, formulas, `stride(x, axis)`, C++
        constants, and braces around the members of a struct. By default the operands, results,
        scratch buffers, `size`, the core dimensions, and the static parameters. A parameter of the
        wrong type is a `CompileError`.
      grid: up to three formulas. By default there is a thread for each loop element, or a block
        if it has core dimensions.
      block: up to three formulas.
      shared_memory: the formula for the bytes of dynamic shared memory.
      scratch: further buffers, such as "float32 sums[blocks], uint32 done[1]".
      zeroed: the results and scratch buffers that start as zeros.
      constants: uniform operands that fill the source's `__constant__` variables of their names.
      include_dirs: folders of headers.
      options: further options for NVRTC.
      cpu: the op on the CPU: a body as for `elementwise`, or a JAX function of one loop element
        that takes the static parameters as keywords.
      cpu_preamble: the preamble of that body.
      vjp: a rule for reverse mode.
      jvp: a rule for forward mode, which is transposed if there is no `vjp`.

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
    own = _declared(name, signature, static, ["inout", "optional", "symmetric"])
    on_cuda = CudaFunction(
        own,
        sources.read("source", source, include_dirs),
        function=function,
        arguments=arguments,
        grid=grid,
        block=block,
        shared_memory=shared_memory,
        scratch=scratch,
        zeroed=zeroed,
        constants=constants,
        options=options,
    )
    if on_cuda.calls_nvshmem and cpu is not None:
        raise ValueError(f"{name} uses NVSHMEM, which has no counterpart on the CPU; leave out cpu")
    if on_cuda.calls_nvshmem and (vjp or jvp or constants):
        raise ValueError(f"{name} uses NVSHMEM, so it takes no vjp, jvp or constants")
    body = Body({} if cpu is None or callable(cpu) else _read(cpu, cpu_preamble))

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
            return in_jax.implement(cpu, [item.name for item in own.operands], interface, call)
        return generated.implement(body, interface, letters, platform, call)

    rules = _rules(own, vjp, jvp)
    return Kernel(own, Definition(signature, implement, rules, calls_nvshmem=on_cuda.calls_nvshmem))


def from_ffi(target: str, signature: str, *, vjp: _Rule = None, jvp: _Rule = None) -> Kernel:
    """An op that calls a registered XLA FFI target on each shard.

    The target gets contiguous arrays, loop dimensions first, and the call's keyword arguments as
    its attributes, as `jax.ffi.ffi_call` would pass them. A dimension that only results have is
    the integer attribute of that name. A rule may take attributes too.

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
    own = declaration.parse(target, signature, None, ["inout"])
    extension.foreign_targets.add(target)
    rules = _rules(own, vjp, jvp, takes_attributes=True)
    return Kernel(
        own, Definition(signature, lambda *_: Foreign(target), rules, takes_attributes=True)
    )


def _declared(name: str, signature: str, static: Any, marks: Collection[str]) -> Declaration:
    if not declaration.is_name(name):
        raise ValueError(f"a kernel's name must be a C identifier, not {name!r}")
    return declaration.parse(name, signature, {} if static is None else static, marks)


def _read(body: _Source, preamble: _Source) -> sources.Files:
    return sources.read("body", body) | sources.read("preamble", preamble)


def _of_body(own: Declaration, signature: str, body: Body, vjp: _Rule, jvp: _Rule) -> Kernel:
    implement = functools.partial(generated.implement, body)
    return Kernel(own, Definition(signature, implement, _rules(own, vjp, jvp), body))


def _rules(own: Declaration, vjp: _Rule, jvp: _Rule, takes_attributes: bool = False) -> Rules:
    pairs = ("vjp", vjp), ("jvp", jvp)
    return Rules(*(as_rule(a, b, declaration_of(b), own, takes_attributes) for a, b in pairs))
