"""What the compilers raise."""


class CompileError(RuntimeError):
    """A kernel does not compile, or the compiler is missing. The message has the compiler's own."""

    __module__ = "jax_gpuops.kernels"
