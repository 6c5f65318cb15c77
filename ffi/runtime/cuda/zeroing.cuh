#pragma once

#include <cooperative_groups.h>

#include <algorithm>
#include <cstdint>
#include <utility>

#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// Zeroes the counters that a kernel adds to. A short kernel does that itself while it reads its
// data, since after a memset the GPU would wait for the host's next launch.
class Zeroing {
 public:
  Zeroing() = default;

  // The kernel's blocks can each do the work of so many, and `resident` of them run at once.
  Zeroing(void* data, int64_t bytes, LaunchShape& shape, int turns, int64_t resident,
          CudaStream stream) {
    if (shape.blocks > turns * resident) {
      clear(data, bytes, stream);
      return;
    }
    words_ = static_cast<uint32_t*>(data);
    count_ = bytes / static_cast<int>(sizeof(uint32_t));
    shape.blocks = std::min(shape.blocks, resident);
    shape.cooperative = true;
  }

  // All threads must call this, and then the function that it returns before they add anything.
  __device__ auto start() const {
    const auto grid = cooperative_groups::this_grid();
#pragma unroll 1
    for (int64_t i = grid.thread_rank(); i < count_; i += grid.num_threads()) words_[i] = 0;
    return [this, token = count_ > 0 ? grid.barrier_arrive() : 0]() mutable {
      if (count_ > 0) cooperative_groups::this_grid().barrier_wait(std::move(token));
    };
  }

 private:
  uint32_t* words_ = nullptr;
  int64_t count_ = 0;
};

}  // namespace gpuops::cuda
