#pragma once

// Marks a function that the CPU and CUDA kernels both call.
#ifdef __CUDACC__
#define GPUOPS_SHARED __host__ __device__ __forceinline__
#else
#define GPUOPS_SHARED inline
#endif

namespace gpuops {

template <class T>
GPUOPS_SHARED constexpr T ceil_div(T dividend, T divisor) {
  return (dividend + divisor - 1) / divisor;
}

template <class T>
GPUOPS_SHARED constexpr T round_up(T value, T multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace gpuops
