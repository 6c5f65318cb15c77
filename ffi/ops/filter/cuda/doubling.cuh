#pragma once

#include <bit>

#include "ops/filter/cuda/large_tiles.cuh"
#include "ops/filter/extremes.h"

namespace gpuops::cuda {

// The least or greatest element of each window.
template <class KeyType>
struct Doubling {
  using Key = KeyType;
  static constexpr int kBytesPerKey = 2 * sizeof(Key);

  static int scratch_bytes(const LargeTile&) { return 0; }

  static double instructions(const RankFilter& op, const LargeTile& tile) {
    const int passes = std::bit_width(static_cast<unsigned>(op.input.planes.area()));
    return tile.keys() * (25.0 + 7 * passes) + tile.threads() * 200.0;
  }

  __device__ static void filter(const RankFilter& op, const LargeTile& tile, Place corner,
                                Key* from) {
    const Planes& planes = op.input.planes;
    const ExtremeScores<Key> scores(op);
    int count = tile.keys();
    Key* to = from + count;
    tile.load(op, corner, from, [&](Key key) { return scores.score(key); });
    __syncthreads();
    for_each_doubling(planes.rows.size, planes.columns.size, tile.pitch.value(), [&](int distance) {
      count -= distance;
#pragma unroll 2
      for (int i = threadIdx.x; i < count; i += blockDim.x) to[i] = max(from[i], from[i + distance]);
      __syncthreads();
      std::swap(from, to);
    });
    const int64_t offset = planes.offset(corner);
#pragma unroll
    for (int i = 0; i < LargeTile::kOutputsPerThread; ++i) {
      const int row = tile.output_row(i);
      const int column = tile.output_column(i);
      write_output(op, corner, offset, row, column,
                   scores.key(from[row * tile.pitch.value() + column]));
    }
  }
};

}  // namespace gpuops::cuda
