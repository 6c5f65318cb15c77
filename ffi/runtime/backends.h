#pragma once

#include <cstdint>
#include <functional>

struct CUstream_st;

namespace gpuops {

// cudaStream_t, without the CUDA headers.
using CudaStream = CUstream_st*;

// XLA's intra-op thread pool.
struct ThreadPool {
  int64_t thread_count;
  std::function<void(std::function<void()>)> schedule;
};

}  // namespace gpuops
