// Facts about the device that XLA has made current. Asking is cheap, so nothing is cached.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdint>

#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::cuda {

inline int device_attribute(cudaDeviceAttr attribute) {
  int device = 0;
  int value = 0;
  check(cudaGetDevice(&device));
  check(cudaDeviceGetAttribute(&value, attribute, device));
#ifdef GPUOPS_SMALL_GPU
  if (attribute == cudaDevAttrMultiProcessorCount) return std::min(value, 4);
  if (attribute == cudaDevAttrMaxSharedMemoryPerBlockOptin) return 64 * 1024;
  if (attribute == cudaDevAttrSingleToDoublePrecisionPerfRatio) return 64;
#endif
  return value;
}

inline bool has_slow_float64() {
  return device_attribute(cudaDevAttrSingleToDoublePrecisionPerfRatio) > 4;
}

// Lets a kernel use all the shared memory there is, and returns how much of that can be dynamic.
// The value is always the same, so calls on several threads cannot disturb each other.
template <class Kernel>
size_t allow_most_shared_memory(Kernel kernel) {
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel));
  const int bytes = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                    static_cast<int>(attributes.sharedSizeBytes);
  check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  return bytes;
}

// How many blocks of a kernel can run at once.
template <class Kernel>
int64_t resident_blocks(Kernel kernel, int threads, size_t shared_bytes) {
  int per_multiprocessor = 0;
  check(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&per_multiprocessor, kernel, threads,
                                                      shared_bytes));
  require(per_multiprocessor > 0, "this GPU has too little shared memory");
  return int64_t{per_multiprocessor} * device_attribute(cudaDevAttrMultiProcessorCount);
}

}  // namespace gpuops::cuda
