#pragma once

#include <algorithm>
#include <cstdint>

#include "slices/cuda/reader.cuh"

namespace gpuops::cuda {

inline int block_for(int64_t threads) {
  return static_cast<int>(
      std::clamp<int64_t>(round_up<int64_t>(threads, kWarp), kWarp, kLargestBlock));
}

// The blocks that share each slice, of which the GPU runs `resident` at once.
inline int parts_for(const Slices& slices, int64_t resident) {
  constexpr int64_t kLeastPerBlock = 16384;
  // Several waves even out slices that do not divide the GPU.
  const int64_t wanted = slices.count == 1 ? resident : ceil_div(4 * resident, slices.count);
  // A block counts in 32 bits.
  const int64_t fewest = slices.length / INT32_MAX + 1;
  return static_cast<int>(std::max(std::min(wanted, slices.length / kLeastPerBlock), fewest));
}

// One block's part of a slice. A barrier must pass before it is read.
template <class Key>
class SlicePart {
 public:
  const int64_t slice;

  __device__ SlicePart(const Slices& slices, int index, int parts)
      : slice(index / parts),
        thread_{static_cast<int>(index % parts * blockDim.x + threadIdx.x),
                static_cast<int>(parts * blockDim.x)} {
    if (threadIdx.x == 0) reader() = {{slices, slice}, thread_.stride()};
  }

  template <class Visit>
  __device__ void for_each_batch(Visit visit) const {
    reader().for_each_batch(thread_.first(),
                            [&](const KeyBatch<Key>& batch, int64_t) { visit(batch); });
  }

  // Calls `visit(batch, first, stride)`.
  template <class Visit>
  __device__ void for_each_placed_batch(Visit visit) const {
    reader().for_each_batch(thread_.first(), [&](const KeyBatch<Key>& batch, int64_t first) {
      visit(batch, first, thread_.stride());
    });
  }

 private:
  // Each thread's own copy would be spilled.
  __device__ static SliceReader<Key>& reader() {
    __shared__ alignas(16) std::byte room[sizeof(SliceReader<Key>)];
    return *reinterpret_cast<SliceReader<Key>*>(room);
  }

  ThreadRank thread_;
};

}  // namespace gpuops::cuda
