#pragma once

#include <cstdint>

#include "numeric/portable.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

template <class Op>
__global__ void __launch_bounds__(kThreads) answer(const __grid_constant__ Op op, int64_t count) {
  const int64_t index = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index < count) op.answer(index);
}

// Calls `op.answer(index)` on a thread for each index.
template <class Op>
void answer_each(const Op& op, int64_t count, CudaStream stream) {
  launch(answer<Op>, {ceil_div<int64_t>(count, kThreads), kThreads}, stream, op, count);
}

}  // namespace gpuops::cuda
