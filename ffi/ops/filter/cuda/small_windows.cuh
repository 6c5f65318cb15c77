// A thread reads the whole window of one output, and sorts it in registers.
#pragma once

#include "collective/cuda/sort_registers.cuh"
#include "ops/filter/cuda/planned_tiles.cuh"

namespace gpuops::cuda {

inline constexpr int kLargestSmallWindow = 32;

// An element has a kernel of its own, since even an unused call would slow that by a tenth.
template <class KeyType, bool kIsElement>
class SmallWindows {
 public:
  using Key = KeyType;
  static constexpr int kMostThreads = 256;
  static constexpr int kOutputsPerThread[3] = {2, 8, 16};
  static constexpr bool kTakesLargeWindows = false;

  explicit SmallWindows(const RankFilter&) {}

  void fit_to(const RankFilter& op, const TileShape& shape) {
    for (int cell = 0, count = 0; cell < op.footprint().cells(); ++cell) {
      if (op.footprint().has(cell)) taps_[count++] = op.footprint().position(cell, shape.steps());
    }
  }

  static int tile_bytes(const TileShape& shape) { return shape.keys() * sizeof(Key); }
  static int scratch_bytes(const TileShape&, int) { return 0; }

  static double instructions(const RankFilter& op, const TileShape& shape) {
    return shape.outputs() * (20.0 + 12 * op.taps());
  }

  __device__ void filter(const RankFilter& op, const Tile<Key>& tile) const {
    if constexpr (kIsElement) {
      filter_with<4, 8, 12, 16, 20, 25, kLargestSmallWindow>(op, tile, tile.load());
    } else {
      filter_with<5, 9, 16, 25, kLargestSmallWindow>(op, tile, tile.load());
    }
  }

 private:
  // Uses the first of these networks that is large enough.
  template <int kSize, int... kLarger>
  __device__ void filter_with(const RankFilter& op, const Tile<Key>& tile, bool has_nan) const {
    const int area = op.taps();
    if constexpr (sizeof...(kLarger) > 0) {
      if (area > kSize) return filter_with<kLarger...>(op, tile, has_nan);
    }
#pragma unroll 1
    for (int output = threadIdx.x; output < tile.shape.outputs(); output += blockDim.x) {
      tile.write(output, [&](int position) {
        const Key* window = tile.keys + position;
        const int nans = has_nan ? count_nans(op, window) : 0;
        Key keys[kSize];
#pragma unroll
        for (int i = 0; i < kSize; ++i) keys[i] = i < area ? window[taps_[i]] : ~Key{0};
        sort_registers<kSize>(keys);
        const auto key_of = [&](int wanted, Near = {}) {
          Key chosen = 0;
#pragma unroll
          for (int i = 0; i < kSize; ++i) chosen |= i == wanted ? keys[i] : 0;
          return chosen;
        };
        if constexpr (kIsElement) {
          return key_of(has_nan ? op.rank_beside(nans) : op.rank);
        } else {
          int hint = area / 4;
          return op.finish<Key>(nans, key_of, hint);
        }
      });
    }
  }

  __device__ int count_nans(const RankFilter& op, const Key* window) const {
    int nans = 0;
#pragma unroll 1
    for (int i = 0; i < op.taps(); ++i) nans += op.is_nan(window[taps_[i]]);
    return nans;
  }

  // The position of each key of a window, from its first.
  int taps_[kLargestSmallWindow] = {};
};

}  // namespace gpuops::cuda
