"""kernels.cuda: its launch, the checks of its parameters, and its CPU side."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import samples
from checks import assert_matches
from jax_gpuops import kernels
from user_kernels import lowered_for_cuda, run

SCALE = """
#include <cuda_runtime.h>
#include <stdint.h>
template <typename T>
__global__ void __launch_bounds__(256) scale(const T* __restrict__ x, T factor, T* y, size_t n) {
  const size_t i = blockIdx.x * size_t{blockDim.x} + threadIdx.x;
  if (i < n) y[i] = x[i] * factor;
}
"""
SIGNATURE = "T x, uniform T factor -> T y"
scale = kernels.cuda("scale", SIGNATURE, SCALE, cpu=lambda x, factor: x * factor)


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint64, jnp.float16, jnp.bfloat16, np.float64, np.complex64], ids=str
)
def test_the_default_launch_of_a_template(x64, dtype):
    x = abs(samples.normal((7, 111), scale=9)).round().astype(dtype)
    assert_matches(run(scale, x, 3), x * dtype(3))
    assert_matches(scale(x[:0], 3), x[:0])


def test_a_mapped_uniform_operand_loops():
    x, factors = samples.normal((2, 3, 5)), samples.normal(3)
    inner = jax.vmap(scale)
    assert_matches(jax.vmap(inner, (0, None))(x, factors), x * factors[:, None])
    assert_matches(jax.vmap(scale, (None, 0))(x, factors), x * factors[:, None, None, None])


HISTOGRAM = """
template <int kBins>
__global__ void count(int* counts, unsigned* done, int* blocks, const uint8_t* x, int n) {
  extern __shared__ int own[];
  const int row = blockIdx.y;
  for (int i = threadIdx.x; i < kBins; i += blockDim.x) own[i] = 0;
  __syncthreads();
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    atomicAdd(own + x[row * n + i] % kBins, 1);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kBins; i += blockDim.x) atomicAdd(counts + row * kBins + i, own[i]);
  if (threadIdx.x == 0) atomicMax(blocks + row, atomicAdd(done + row, 1) + 1);
}
"""


@pytest.mark.parametrize("bins", [5, 15000])
def test_a_grid_shared_memory_scratch_and_zeroed_buffers(bins):
    histogram = kernels.cuda(
        "histogram",
        "uint8 x[n] -> int32 counts[bins], int32 parts",
        HISTOGRAM,
        static={"bins": int},
        function="count<bins>",
        arguments="counts, done, parts, x, n",
        grid=("min(ceil_div(n, block), 4)", "size"),
        block=64,
        shared_memory="bins * sizeof(int32)",
        scratch="uint32 done[size]",
        zeroed="counts, done, parts",
        cpu=lambda x, bins: (jnp.bincount(x.astype(int) % bins, length=bins), 4),
    )
    x = samples.normal((3, 1000), scale=99).astype(int).astype(np.uint8)
    expected = np.stack([np.bincount(row.astype(int) % bins, minlength=bins) for row in x])
    for _ in range(2):
        assert_matches(run(histogram, x, bins=bins), (expected, np.full(3, 4)))


def test_broadcast_operands_are_expanded_and_static_parameters_arrive():
    source = """
    extern "C" __global__ void mix(float* a, const float* b, float* y, int n, double rank,
                                   unsigned seed, bool on, float eps) {
      const int i = blockIdx.x * blockDim.x + threadIdx.x;
      if (i < n && on && rank == 0.1 && seed == 0xdeadbeef && eps == 1e-5f) y[i] = a[i] + b[i];
    }"""
    static = {"rank": float, "seed": int, "on": bool, "eps": float}
    mix = kernels.cuda(
        "mix",
        "float32 a, float32 b -> float32 y",
        source,
        static=static,
        zeroed="y",
        cpu="y = a + b;",
    )
    a, b = samples.normal((5, 1)), samples.normal(7)
    assert_matches(run(mix, a, b, rank=0.1, seed=0xDEADBEEF, on=True, eps=1e-5), a + b)


@pytest.mark.cuda_build
@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ("const float* x, float w, float* y", "must have 5 parameters, for x, w, y, size, eps"),
        ("const double* x, float w, float* y, int n, float e", r"1 of k gets x.*const float\*"),
        ("float x, float w, float* y, int n, float e", "only a uniform operand can be passed by"),
        ("const float* x, double w, float* y, int n, float e", r"gets w.*float\* or float"),
        ("float* x, float w, const float* y, int n, float e", r"gets y, so it must be float\*"),
        ("float* x, float w, float* y, int* n, float e", "gets size, so it must be an integer"),
        ("float* x, float w, float* y, int n, int e", "gets eps, so it must be a float"),
    ],
)
def test_a_parameter_that_does_not_fit_the_signature(parameters, message):
    signature, source = (
        "float32 x, uniform float32 w -> float32 y",
        f"__global__ void k({parameters}) {{}}",
    )
    kernel = kernels.cuda("k", signature, source, static={"eps": float})
    with pytest.raises(kernels.CompileError, match=message):
        lowered_for_cuda(lambda x: kernel(x, 1, eps=0.5), np.ones(3, np.float32))


@pytest.mark.cuda_build
def test_the_cubin_has_our_kernel_alone():
    text = lowered_for_cuda(scale, np.ones(3, np.float32), 2).as_text()
    assert set(re.findall(r"\.text\.(\w+)", text)) == {"gpuops_scale"}


@pytest.mark.gpu
def test_an_integer_that_its_parameter_cannot_hold():
    source = "__global__ void k(const float* x, float* y, short n, unsigned m) { y[0] = n + m; }"
    kernel = kernels.cuda("k", "float32 x -> float32 y", source, static={"m": int}, grid=1)
    with pytest.raises(
        (jax.errors.JaxRuntimeError, ValueError), match=r"size is 32768, .* int16_t"
    ):
        kernel(np.ones(2**15, np.float32), m=1).block_until_ready()
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"m is -1, .* uint32_t"):
        kernel(np.ones(3, np.float32), m=-1).block_until_ready()
    assert kernel(np.ones(2**15 - 1, np.float32), m=1)[0] == 2**15


@pytest.mark.gpu
@pytest.mark.parametrize(
    "launch",
    [
        {"block": 2048},
        {"block": 0, "grid": 1},
        {"grid": (1, 2**16)},
        {"grid": 2**32},
        {"shared_memory": 2**20},
    ],
    ids=str,
)
def test_a_refused_launch_is_an_error_and_the_next_call_works(launch):
    x = np.ones(3, np.float32)
    with pytest.raises(
        (jax.errors.JaxRuntimeError, ValueError),
        match="CUDA refuses to launch gpuops_scale with a grid",
    ):
        kernels.cuda("scale", SIGNATURE, SCALE, **launch)(x, 2).block_until_ready()
    assert_matches(scale(x, 2), 2 * x)


@pytest.mark.cuda_build
@pytest.mark.parametrize(
    ("grid", "message"), [("size // (size - 3)", "by zero"), ("1 - size", "gives -2")]
)
def test_a_formula_that_gives_no_size(grid, message):
    with pytest.raises(ValueError, match=message):
        lowered_for_cuda(kernels.cuda("scale", SIGNATURE, SCALE, grid=grid), np.ones(3), 2)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"grid": lambda size: size}, TypeError, "grid must be an integer, or a formula"),
        ({"grid": "size / 2"}, ValueError, "may hold only integers, size, block, the operators"),
        ({"block": "__import__('os')"}, ValueError, "block is"),
        ({"block": (1, 1, 1, 1)}, ValueError, "one to three extents"),
        ({"arguments": "x, factr, y, size"}, ValueError, "factr"),
        ({"arguments": "x, factor, size"}, ValueError, "result y is not among the arguments"),
        ({"zeroed": "x"}, ValueError, "can be zeroed, not x"),
        ({"scratch": "float32 s"}, ValueError, "scratch buffer must be like"),
        ({"scratch": "float32 y[1]"}, ValueError, "y has two meanings"),
        ({"static": {"size": int}}, ValueError, "size has two meanings"),
        ({"options": ["-I/usr"]}, ValueError, "cache would miss.*include_dirs"),
        ({"include_dirs": ["no-such"]}, NotADirectoryError, "no-such, which is no folder"),
        ({"include_dirs": "."}, TypeError, "list of folders"),
        ({"constants": "x"}, ValueError, "can be constants, not x"),
        ({"arguments": "x, factor, y, stride(x, 1)"}, ValueError, "one of its axes"),
        ({"options": "-O3"}, TypeError, "sequence of strings"),
        ({"cpu": 3}, TypeError, "text or a pathlib.Path"),
    ],
)
def test_bad_options(options, error, message):
    with pytest.raises(error, match=message):
        kernels.cuda("scale", SIGNATURE, SCALE, **options)


def test_a_missing_or_wrong_cpu_side():
    x = jax.device_put(np.ones(3, np.float32), jax.devices("cpu")[0])
    with pytest.raises(NotImplementedError, match="scale has only a CUDA kernel"):
        kernels.cuda("scale", SIGNATURE, SCALE)(x, 2)
    with pytest.raises(ValueError, match=r"must return the shapes \[\(\)\]"):
        kernels.cuda("scale", SIGNATURE, SCALE, cpu=lambda x, factor: x[None])(x, 2)
