// The medians of small squares and cubes in large volumes. A thread has a column of a tile's
// outputs.
#pragma once

#include <utility>

#include "ops/filter/cuda/network_medians.cuh"
#include "ops/filter/cuda/tiles.cuh"

namespace gpuops::cuda {

template <int kSide, int kDepth = 1>
struct TiledMedian {
  static constexpr int kOutputs = kSide * kDepth <= 9 && kSide <= 5 ? 8 : 4;
  // The largest network takes so many registers that only small blocks overlap their loads.
  static constexpr int kThreads = kDepth < 5 ? 256 : 128;
  // Of a tile's outputs, and of its keys.
  static constexpr int kLayers = kDepth == 1 ? 1 : kThreads / kWarp;
  static constexpr int kHeight = kDepth == 1 ? 64 : 16;
  static constexpr int kWidth = kDepth == 1 ? 64 : 32;
  static constexpr int kRows = kHeight + kSide - 1;
  static constexpr int kPitch = kWidth + kSide - 1;
  static constexpr int kKeys = (kLayers + kDepth - 1) * kRows * kPitch;

  using Network = MedianNetwork<kSide, kSide * kDepth, kOutputs>;

  __device__ static Sides key_sides() { return {kLayers + kDepth - 1, kRows, kPitch}; }
  __device__ static int threads() { return kThreads; }
  __device__ static Sides indices_of(unsigned position) {
    const int line = position / kPitch, layer = kDepth == 1 ? 0 : position / (kRows * kPitch);
    return {layer, line - layer * kRows, static_cast<int>(position) - line * kPitch};
  }

  // The network's rows go through all of the window's layers.
  __device__ static constexpr int position(int row, int column) {
    return (column / kSide * kRows + row) * kPitch + column % kSide;
  }

  // Smaller volumes would leave most of a tile empty. Offsets within a layer have 32 bits.
  static bool suits(const RankFilter& op) {
    const auto& [layers, rows, columns] = op.input.volumes.axes;
    return op.footprint().sizes == Sides{kDepth, kSide, kSide} && Network::suits(op) &&
           rows.length >= kHeight / 4 && columns.length >= kWidth / 2 &&
           rows.stride <= INT32_MAX / kRows;
  }
};

template <class Key, class Shape>
__global__ void __launch_bounds__(Shape::kThreads)
    tiled_medians(const __grid_constant__ RankFilter op, const __grid_constant__ TileGrid grid) {
  __shared__ Key tile[Shape::kKeys];
  const Place corner = grid.corner(blockIdx.x);
  const auto& [layers, rows, columns] = op.input.volumes.axes;
  int64_t offset = op.input.volumes.offset(corner);
  constexpr int kLoads = ceil_div(Shape::kKeys, Shape::kThreads);
  const bool has_nan =
      load_tile<ceil_div(kLoads, ceil_div(kLoads, 12))>(op, Shape(), corner, offset, tile);

  // A square's threads share out the rows, and a cube's have a layer each.
  constexpr int kSharing = Shape::kThreads / Shape::kWidth / Shape::kLayers;
  const int column = threadIdx.x % Shape::kWidth, team = threadIdx.x / Shape::kWidth;
  const int layer = team / kSharing;
  if (corner.at[2] + column >= columns.length || corner.at[0] + layer >= layers.length) return;
  offset += layer * layers.stride + column * columns.stride;
  const int height = std::min<int64_t>(rows.length - corner.at[1], Shape::kHeight);
  const auto stride = static_cast<unsigned>(rows.stride);
#pragma unroll 1
  for (int row = team % kSharing * Shape::kOutputs; row < height;
       row += kSharing * Shape::kOutputs) {
    using Network = Shape::Network;
    const Key* keys = tile + (layer * Shape::kRows + row) * Shape::kPitch + column;
    const auto key_at = [&](int i, int j) { return keys[Shape::position(i, j)]; };
    Key outputs[Shape::kOutputs];
    Network::run(key_at, outputs);
    if (has_nan) Network::set_nans(op, Network::template find_nans<false>(op, key_at), outputs);
    write_column(op, outputs, height - row, offset + row * stride, stride);
  }
}

// Whether the window is a square, and its tiles use most of their threads and of each sector.
inline bool fills_square_tiles(const Volumes& volumes) {
  const auto covered = [](const WindowAxis& own) {
    return 1.0 * round_up<int64_t>(own.length, TiledMedian<3>::kWidth) / own.length;
  };
  return volumes.rows().size == volumes.columns().size && volumes.columns().stride == 1 &&
         covered(volumes.rows()) * covered(volumes.columns()) < 1.5;
}

// Returns whether one of these shapes has a network for this call.
template <class Key, class... Shapes>
bool filter_tiled_medians(const RankFilter& op, CudaStream stream) {
  const auto run = [&]<class Shape>(Shape) {
    if (!Shape::suits(op)) return false;
    const TileGrid grid(op.input.volumes, {Shape::kLayers, Shape::kHeight, Shape::kWidth});
    launch(tiled_medians<Key, Shape>, {grid.count(), Shape::kThreads}, stream, op, grid);
    return true;
  };
  return (run(Shapes()) || ...);
}

}  // namespace gpuops::cuda
