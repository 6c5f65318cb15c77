#pragma once

#include <cuda_runtime.h>

#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/backends.h"
#include "runtime/cuda/modules.h"
#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::cuda {

// Each source file that launches kernels gets its own.
static __global__ void module_marker() {}
static const Module kModule(module_marker);

inline constexpr int kWarp = 32;
inline constexpr int kLargestBlock = 1024;
inline constexpr unsigned kWholeWarp = 0xffffffff;

__device__ inline int lane_index() { return threadIdx.x % kWarp; }

// Hides where a value comes from. Otherwise the compiler works out what several branches would make
// of it before any of them, and has no registers left for the one that runs.
template <class Word>
__device__ Word opaque(Word value) {
  if constexpr (sizeof(Word) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

// Combines the values of every `stride`-th of `width` neighbouring lanes, which all get the result.
// The whole warp must call these.

template <class T>
__device__ T warp_sum(T value, int stride = 1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (std::is_integral_v<T> && sizeof(T) == 4) {
    if (stride == 1) return __reduce_add_sync(kWholeWarp, value);
  }
#endif
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    if (distance >= stride) value += __shfl_xor_sync(kWholeWarp, value, distance);
  }
  return value;
}

template <class Key>
__device__ Key max_of_lanes(Key value, int width, int stride = 1) {
#if __CUDA_ARCH__ >= 800
  if constexpr (sizeof(Key) == 4) {
    if (width == kWarp && stride == 1) return __reduce_max_sync(kWholeWarp, value);
  }
#endif
#pragma unroll 1
  for (int distance = width / 2; distance >= stride; distance /= 2) {
    value = max(value, __shfl_xor_sync(kWholeWarp, value, distance));
  }
  return value;
}

struct LaunchShape {
  int64_t blocks;
  int threads;
  size_t shared_bytes = 0;
  // Whether the blocks wait for each other, and so must all run at once.
  bool cooperative = false;
};

// Enqueues `kernel` on XLA's stream, and throws if CUDA refuses. No blocks means no launch.
template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), LaunchShape shape, CudaStream stream,
            const Arguments&... arguments) {
  if (shape.blocks == 0) return;
  require(shape.blocks <= std::numeric_limits<int>::max(), "the array is too large for one launch");
  cudaLaunchConfig_t config{};
  config.gridDim = static_cast<unsigned>(shape.blocks);
  config.blockDim = shape.threads;
  config.dynamicSmemBytes = shape.shared_bytes;
  config.stream = stream;
  cudaLaunchAttribute cooperative{};
  cooperative.id = cudaLaunchAttributeCooperative;
  cooperative.val.cooperative = 1;
  config.attrs = &cooperative;
  config.numAttrs = shape.cooperative ? 1 : 0;
  check(cudaLaunchKernelEx(&config, kernel, arguments...));
}

// Enqueues the zeroing of device memory.
inline void clear(void* data, size_t bytes, CudaStream stream) {
  if (bytes != 0) check(cudaMemsetAsync(data, 0, bytes, stream));
}

// The shared memory that LaunchShape asked for.
template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ uint4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

// A pointer into that memory. Unlike a plain one, it can pass through a function that is not
// inlined and still give the fast instructions for shared memory.
template <class T>
class SharedPointer {
 public:
  SharedPointer() = default;
  __device__ SharedPointer(T* pointer)
      : offset_(reinterpret_cast<const char*>(pointer) - dynamic_shared<char>()) {}

  __device__ T* get() const { return reinterpret_cast<T*>(dynamic_shared<char>() + offset_); }
  __device__ T* operator->() const { return get(); }
  __device__ T& operator[](int index) const { return get()[index]; }

 private:
  uint32_t offset_ = 0;
};

}  // namespace gpuops::cuda
