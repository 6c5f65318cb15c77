// A plain CUDA kernel, which knows nothing of JAX.
#include <cuda_runtime.h>

#include <cstddef>

template <typename T>
__global__ void threshold(const T* values, bool* outside, double center, double radius,
                          std::size_t count) {
  const std::size_t i = blockIdx.x * std::size_t{blockDim.x} + threadIdx.x;
  if (i >= count) return;
  const double value = static_cast<double>(values[i]);
  outside[i] = value < center - radius || value > center + radius;
}
