#pragma once

#include <bit>

#include "ops/filter/cuda/planned_tiles.cuh"
#include "ops/filter/extremes.h"

namespace gpuops::cuda {

// The least or greatest element of each window.
template <class KeyType>
struct Doubling {
  using Key = KeyType;
  static constexpr int kMostThreads = 1024;
  static constexpr int kOutputsPerThread[3] = {2, 8, 16};
  static constexpr bool kTakesLargeWindows = true;

  ExtremeScores<Key> scores;

  explicit Doubling(const RankFilter& op) : scores(op) {}

  static int tile_bytes(const TileShape& shape) { return shape.keys() * 2 * sizeof(Key); }
  static int scratch_bytes(const TileShape&, int) { return 0; }

  static double instructions(const RankFilter& op, const TileShape& shape) {
    const int passes = std::bit_width(static_cast<unsigned>(op.taps()));
    return passes * (shape.keys() * 6.0 + shape.threads() * 30) + shape.outputs() * 20;
  }

  __device__ void filter(const RankFilter& op, const Tile<Key>& tile) const {
    const TileShape& shape = tile.shape;
    int count = shape.keys();
    Key* from = tile.keys;
    Key* to = from + count;
    tile.load([&](Key key) { return scores.score(key); });
    for_each_doubling(op.footprint().sizes, shape.steps(), [&](int distance) {
      count -= distance;
#pragma unroll 4
      for (int i = threadIdx.x; i < count; i += blockDim.x)
        to[i] = max(from[i], from[i + distance]);
      __syncthreads();
      std::swap(from, to);
    });
#pragma unroll 2
    for (int output = threadIdx.x; output < shape.outputs(); output += blockDim.x) {
      tile.write(output, [&](int position) { return scores.key(from[position]); });
    }
  }
};

}  // namespace gpuops::cuda
