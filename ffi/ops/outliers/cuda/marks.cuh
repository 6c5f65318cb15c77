#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/outliers/cuda/tile_test.cuh"
#include "slices/padding.h"

namespace gpuops::cuda {

// A bit for each lane of a tile's packs, in shared memory: is it an outlier?
struct Marks {
  static constexpr int kMost = 1 << 16;
  static constexpr int kWords = kMost / 32;

  template <class Bits>
  static constexpr int kMostBatches = kMost / (kBatchPacks * kLanes<Bits>);

  alignas(kPackBytes) uint32_t words[kWords + 4];

  // Sets those of whole batches. The whole block must call this, and it ends with a barrier.
  template <class Bits, class Tiles, class Table>
  __device__ void set(const TileTest<Bits, Tiles, Table>& test, int index, const Padding& padding) {
    constexpr int kCount = kLanes<Bits>;
    const auto tile = test.tile(index);
    const Path path = tile.path(threadIdx.x);
    unsigned pack = path.number.first;
    const bool has_more = test.regular(tile, path, [&](bool is_regular, Flags<Bits> flags) {
      uint32_t lanes = is_regular ? flags.bits : 0;
      if constexpr (kCount == 16) {
        reinterpret_cast<uint16_t*>(words)[pack] = lanes;
      } else {
#pragma unroll
        for (int known = kCount; known < 8; known *= 2) {
          lanes += __shfl_down_sync(kWholeWarp, lanes, known / kCount) << known;
        }
        if (threadIdx.x % (8 / kCount) == 0)
          reinterpret_cast<uint8_t*>(words)[pack / (8 / kCount)] = lanes;
      }
      pack += path.number.step;
    });
    if (!__syncthreads_or(has_more || padding.exists())) return;
    if (has_more) set_irregular<Bits>(test, index);
    if (padding.exists()) clear_padding<kCount>(test, index, padding);
    __syncthreads();
  }

  // The 32 from this one on.
  __device__ uint32_t from(uint32_t bit) const {
    return __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit);
  }

 private:
  template <class Bits, class Test>
  __device__ __noinline__ void set_irregular(const Test& test, int index) {
    test.irregular(index, [&](const Path& path, int step, uint32_t lanes, Flags<Bits> flags) {
      const int bit = path.number[step] * kLanes<Bits>;
      atomicOr(words + bit / 32, (flags.bits & lanes) << bit % 32);
    });
  }

  template <int kCount, class Test>
  __device__ __noinline__ void clear_padding(const Test& test, int index, const Padding& padding) {
    const Path path = test.tile(index).path(threadIdx.x);
#pragma unroll 1
    for (int step = 0; step < path.count; ++step) {
      const int bit = path.number[step] * kCount;
      uint32_t left = atomicOr(words + bit / 32, 0) >> bit % 32 & ((1u << kCount) - 1);
#pragma unroll 1
      for (; left != 0; left &= left - 1) {
        if (padding.contains(path.index[step] + __ffs(left) - 1)) {
          atomicAnd(words + bit / 32, ~((left & -left) << bit % 32));
        }
      }
    }
  }
};

}  // namespace gpuops::cuda
