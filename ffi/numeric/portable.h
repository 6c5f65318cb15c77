#pragma once

// GPUOPS_HOST_DEVICE marks a function that the CPU and CUDA kernels both call, and GPUOPS_OUTLINED
// one that is too large to copy into each caller. GPUOPS_KERNEL marks a template that each back end
// instantiates with types of its own.
#ifdef __CUDACC__
#define GPUOPS_HOST_DEVICE __host__ __device__ __forceinline__
#define GPUOPS_OUTLINED __host__ __device__ __noinline__
#define GPUOPS_KERNEL __device__ __forceinline__
#else
#define GPUOPS_HOST_DEVICE inline
#define GPUOPS_OUTLINED __attribute__((noinline))
#define GPUOPS_KERNEL inline
#endif

// The first keeps nvcc from unrolling a loop that is short or rarely runs. The second is for one
// that indexes registers, and the third for one that would otherwise wait for each of its loads.
#ifdef __CUDA_ARCH__
#define GPUOPS_ROLLED _Pragma("unroll 1")
#define GPUOPS_UNROLLED _Pragma("unroll")
#define GPUOPS_IN_PAIRS _Pragma("unroll 2")
#else
#define GPUOPS_IN_PAIRS
#define GPUOPS_ROLLED
#define GPUOPS_UNROLLED
#endif

namespace gpuops {

template <class T>
GPUOPS_HOST_DEVICE constexpr T ceil_div(T dividend, T divisor) {
  return (dividend + divisor - 1) / divisor;
}

template <class T>
GPUOPS_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace gpuops
