// The medians of small squares, by networks that are built when this compiles. A thread has a
// column of outputs.
#pragma once

#include <array>
#include <utility>

#include "ops/filter/cuda/tiles.cuh"
#include "ops/filter/network.h"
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

  static constexpr SelectionNetwork kNetwork{kSide, kSide, kSide * kSide / 2, kOutputs};
  static constexpr int kSlots = kNetwork.slots();
  static constexpr auto kSteps = [] {
    std::array<NetworkStep, kNetwork.size()> steps;
    for (int i = 0; i < kNetwork.size(); ++i) steps[i] = kNetwork[i];
    return steps;
  }();
};

template <class Shape, class Key>
__device__ __forceinline__ void run_network(const Key* keys, Key* outputs) {
  using Kind = NetworkStep::Kind;
  static constexpr auto kSteps = Shape::kSteps;
  Key slots[Shape::kSlots];
#pragma unroll
  for (size_t i = 0; i < kSteps.size(); ++i) {
    const auto [kind, slot, a, b] = kSteps[i];
    if (kind == Kind::kLoad) slots[slot] = keys[a * Shape::kPitch + b];
    if (kind == Kind::kMin) slots[slot] = min(slots[a], slots[b]);
    if (kind == Kind::kMax) slots[slot] = max(slots[a], slots[b]);
    if (kind == Kind::kStore) outputs[b] = slots[a];
  }
}

// A bit for each of a thread's outputs whose window holds NaN.
template <int kSide, class Key>
__device__ uint32_t outputs_with_nan(const RankFilter& op, const Key* keys) {
  using Shape = SquareMedian<kSide>;
  uint32_t outputs = 0;
#pragma unroll 1
  for (int row = 0; row < Shape::kOutputs + kSide - 1; ++row) {
    Key greatest = 0;
#pragma unroll
    for (int i = 0; i < kSide; ++i) greatest = max(greatest, keys[row * Shape::kPitch + i]);
    if (op.is_nan(greatest)) outputs |= ((1u << kSide) - 1) << row;
  }
  return outputs >> (kSide - 1);
}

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
    const Key* keys = tile + row * Shape::kPitch + column;
    Key outputs[Shape::kOutputs];
    run_network<Shape>(keys, outputs);
    if (has_nan) {
      const uint32_t with_nan = outputs_with_nan<kSide>(op, keys);
#pragma unroll
      for (int i = 0; i < Shape::kOutputs; ++i) {
        if (with_nan >> i & 1) outputs[i] = op.codec.last_key();
      }
    }
    with_width_for<Key>(op.codec.type(), [&]<class Bits>(Bits) {
      const Format<Bits> format(op.codec.type());
      Bits* result = static_cast<Bits*>(op.result) + offset + column * planes.columns.stride;
#pragma unroll
      for (int i = 0; i < Shape::kOutputs; ++i) {
        if (row + i < rows) result[(row + i) * stride] = format.from_key(outputs[i]);
      }
    });
  }
}

// Returns whether there is a network for this call, among those of these sides.
template <class Key, int... kSides>
bool filter_square_medians(const RankFilter& op, CudaStream stream) {
  const Planes& planes = op.input.planes;
  const auto run = [&]<int kSide>(std::integral_constant<int, kSide>) {
    using Shape = SquareMedian<kSide>;
    // Smaller planes would leave most of a tile empty. Offsets within a tile have 32 bits.
    if (planes.rows.size != kSide || planes.columns.size != kSide || op.ignores_nan ||
        op.rank != planes.area() / 2 || planes.rows.length < Shape::kHeight / 4 ||
        planes.columns.length < Shape::kWidth / 2 ||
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
