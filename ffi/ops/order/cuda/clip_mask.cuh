#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "runtime/cuda/tuning.cuh"
#include "slices/cuda/reader.cuh"

namespace gpuops::cuda {

// A block group would write single bytes of many sectors, so interleaved slices get their mask from
// a launch of its own.
struct ClipMask {
  Slices slices;
  uint8_t* mask;
  const KeyRange* kept;
};

// Neighbouring threads take `across` neighbouring slices, so that whole sectors are written.
template <class Key>
__global__ void __launch_bounds__(kThreads)
    write_clip_mask(const __grid_constant__ ClipMask op, int across, int parts) {
  const auto index = static_cast<int>(threadIdx.x);
  const int groups = gridDim.x / parts;
  const int64_t slice = int64_t{blockIdx.x % groups} * across + index % across;
  if (slice >= op.slices.count) return;
  const auto part = static_cast<int>(blockIdx.x / groups);
  const ThreadRank thread{(part * kThreads + index) / across, parts * kThreads / across};
  SliceReader<Key>({op.slices, slice}, thread.stride())
      .write_mask(thread.first(), op.kept[slice], op.mask);
}

template <class Key>
void launch_clip_mask(const ClipMask& op, CudaStream stream) {
  constexpr int64_t kLeastPerBlock = 16384;
  const Slices& slices = op.slices;
  const int64_t neighbors = slices.x.element.step();
  const int across = std::bit_ceil<unsigned>(std::min<int64_t>(neighbors, kWarp));
  const int64_t groups = ceil_div<int64_t>(slices.count, across);
  const int64_t parts =
      std::min(ceil_div(slices.length * across, kLeastPerBlock), ceil_div(kManyBlocks, groups));
  launch(write_clip_mask<Key>, {groups * parts, kThreads}, stream, op, across,
         static_cast<int>(parts));
}

}  // namespace gpuops::cuda
