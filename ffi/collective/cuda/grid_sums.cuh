#pragma once

#include <cstdint>

#include "collective/cuda/look_back.cuh"
#include "collective/cuda/team.cuh"

namespace gpuops::cuda {

// The sums of a count for each thread, over a block and over the blocks before it.
struct GridSums {
  int64_t before_block;
  uint32_t before_thread;
  uint32_t of_block;

  // The whole block must call this.
  __device__ GridSums(uint32_t own, LookBack earlier)
      : before_thread(Team<Seating::kBlock>(kThreads).sum_before(own)) {
    __shared__ uint32_t total;
    if (threadIdx.x == kThreads - 1) total = before_thread + own;
    __syncthreads();
    of_block = total;
    before_block = earlier.sum_before(of_block);
  }
};

}  // namespace gpuops::cuda
