// Writes the mask of a finished sigma clip. An Op has `slices`, `mask` and `kept(slice)`.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "ops/order/cuda/reader.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

// Neighbouring threads take `across` neighbouring slices, so that whole sectors are written.
template <class Key, class Op>
__global__ void __launch_bounds__(kThreads)
    write_clip_mask(const __grid_constant__ Op op, int across, int parts) {
  const auto index = static_cast<int>(threadIdx.x);
  const int groups = gridDim.x / parts;
  const int64_t slice = int64_t{blockIdx.x % groups} * across + index % across;
  if (slice >= op.slices.count) return;
  const ThreadRank thread{index / across, kThreads / across, static_cast<int>(blockIdx.x / groups),
                          parts};
  SliceReader<Key>(op.slices, slice).write_mask(thread, op.kept(slice), op.mask);
}

template <class Key, class Op>
void launch_clip_mask(const Op& op, CudaStream stream) {
  constexpr int64_t kLeastPerBlock = 16384;
  const Slices& slices = op.slices;
  if (slices.count == 0) return;
  const int64_t neighbors = slices.are_interleaved() ? slices.element.step() : 1;
  const int across = std::bit_ceil<unsigned>(std::min<int64_t>(neighbors, kWarp));
  const int64_t groups = ceil_div<int64_t>(slices.count, across);
  const int64_t parts =
      std::min(ceil_div(slices.length * across, kLeastPerBlock), ceil_div(kManyBlocks, groups));
  launch(write_clip_mask<Key, Op>, {groups * parts, kThreads}, stream, op, across,
         static_cast<int>(parts));
}

}  // namespace gpuops::cuda
