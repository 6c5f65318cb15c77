// The medians of small squares in large planes. A thread has a column of a tile's outputs.
#pragma once

#include <utility>

#include "ops/filter/cuda/network_medians.cuh"
#include "ops/filter/cuda/tiles.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

template <int kSide>
struct SquareMedian {
  static constexpr int kOutputs = kSide <= 5 ? 8 : 4;
  static constexpr int kWidth = 64;
  static constexpr int kHeight = 64;
  static constexpr int kPitch = kWidth + kSide - 1;
  static constexpr int kRows = kHeight + kSide - 1;

  __device__ static int rows() { return kRows; }
  __device__ static int pitch() { return kPitch; }
  __device__ static int threads() { return kThreads; }
  __device__ static int row_of(unsigned index) { return index / kPitch; }

  using Network = MedianNetwork<kSide, kSide, kOutputs>;
};

template <class Key, int kSide>
__global__ void __launch_bounds__(kThreads)
    square_medians(const __grid_constant__ RankFilter op, const __grid_constant__ TileGrid grid) {
  using Shape = SquareMedian<kSide>;
  __shared__ Key tile[Shape::kRows * Shape::kPitch];
  const Place corner = grid.corner(blockIdx.x);
  const Planes& planes = op.input.planes;
  const int64_t offset = planes.offset(corner);
  constexpr int kLoads = ceil_div(Shape::kRows * Shape::kPitch, kThreads);
  const bool has_nan = load_tile<ceil_div(kLoads, 2)>(op, Shape(), corner, offset, tile);

  const int column = threadIdx.x % Shape::kWidth;
  if (corner.column + column >= planes.columns.length) return;
  const int rows = std::min<int64_t>(planes.rows.length - corner.row, Shape::kHeight);
  const auto stride = static_cast<unsigned>(planes.rows.stride);
#pragma unroll 1
  for (int row = threadIdx.x / Shape::kWidth * Shape::kOutputs; row < rows;
       row += kThreads / Shape::kWidth * Shape::kOutputs) {
    using Network = Shape::Network;
    const Key* keys = tile + row * Shape::kPitch + column;
    Key outputs[Shape::kOutputs];
    Network::template run<Shape::kPitch>(keys, outputs);
    if (has_nan)
      Network::set_nans(op, Network::template find_nans<Shape::kPitch, false>(op, keys), outputs);
    write_column(op, outputs, rows - row, offset + column * planes.columns.stride + row * stride,
                 stride);
  }
}

// Whether the window is a square, and its tiles use most of their threads and of each sector.
inline bool fills_square_tiles(const Planes& planes) {
  const auto covered = [](const WindowAxis& own) {
    return 1.0 * round_up<int64_t>(own.length, SquareMedian<3>::kWidth) / own.length;
  };
  return planes.rows.size == planes.columns.size && planes.columns.stride == 1 &&
         covered(planes.rows) * covered(planes.columns) < 1.5;
}

// Returns whether there is a network for this call, among those of these sides.
template <class Key, int... kSides>
bool filter_square_medians(const RankFilter& op, CudaStream stream) {
  const Planes& planes = op.input.planes;
  const auto run = [&]<int kSide>(std::integral_constant<int, kSide>) {
    using Shape = SquareMedian<kSide>;
    // Smaller planes would leave most of a tile empty. Offsets within a tile have 32 bits.
    if (planes.rows.size != kSide || !Shape::Network::suits(op) ||
        planes.rows.length < Shape::kHeight / 4 || planes.columns.length < Shape::kWidth / 2 ||
        planes.rows.stride > INT32_MAX / Shape::kRows) {
      return false;
    }
    const TileGrid grid(planes, Shape::kHeight, Shape::kWidth);
    launch(square_medians<Key, kSide>, {grid.count(), kThreads}, stream, op, grid);
    return true;
  };
  return (run(std::integral_constant<int, kSides>()) || ...);
}

}  // namespace gpuops::cuda
