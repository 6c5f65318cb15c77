"""Kernels as a user would write them, and a way to compile each for CUDA where there is no GPU."""

import os
from unittest import mock

import jax

from jax_gpuops import _native, kernels

between = kernels.elementwise(
    "between", "T x, T low, T high -> bool inside", "inside = low <= x && x <= high;"
)
count_above = kernels.reduction(
    "count_above", "T x, T limit -> int32 n", "n = x > limit;", combine="sum"
)

RISES = """
template <class T>
__global__ void rises(const T* x, const T* limit, bool* y, long d, int lag) {
  x += blockIdx.x * d;
  y += blockIdx.x * d;
  for (long i = threadIdx.x; i < d; i += blockDim.x) {
    y[i] = x[i] > x[(i + lag * (d - 1)) % d] && x[i] > limit[blockIdx.x];
  }
}
"""
rises = kernels.cuda(
    "rises",
    "T x[d], T limit -> bool y[d]",
    RISES,
    static={"lag": int},
    arguments="x, limit, y, d, lag",
    cpu="for (int64_t i = 0; i < d; ++i) y[i] = x[i] > x[(i + lag * (d - 1)) % d] && x[i] > limit;",
)


def lowered_for_cuda(function, *arguments):
    with mock.patch.dict(os.environ, JAX_GPUOPS_CUDA_ARCHITECTURES="90"):
        return jax.jit(function).trace(*arguments).lower(lowering_platforms=("cuda",))


def run(kernel, *arguments, **keywords):
    """Calls it. Where there is no GPU, this at least compiles it for one."""
    if jax.default_backend() == "cpu" and _native.cuda_handlers:
        lowered_for_cuda(lambda: kernel(*arguments, **keywords))
    return kernel(*arguments, **keywords)
