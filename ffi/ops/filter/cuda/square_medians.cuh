// The medians of small squares, by networks that are built when this compiles. A thread has a
// column of outputs.
#pragma once

#include <utility>

#include "ops/filter/cuda/tiles.cuh"
#include "ops/filter/network.h"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

template <int kSide>
struct SquareMedian {
  static constexpr int kOutputs = kSide <= 5 ? 8 : 4;
  static constexpr int kWidth = 64;
  static constexpr int kHeight = kThreads / kWidth * kOutputs;
  static constexpr int kPitch = kWidth + kSide - 1;
  static constexpr int kRows = kHeight + kSide - 1;

  static constexpr SelectionNetwork kNetwork{kSide, kSide, kSide * kSide / 2, kOutputs};
  static constexpr int kSteps = kNetwork.size();
  static constexpr int kSlots = kNetwork.slots();
  template <int kIndex>
  static constexpr NetworkStep kStep = kNetwork[kIndex];
};

template <NetworkStep kStep, int kPitch, class Key>
__device__ __forceinline__ void run_step(const Key* keys, Key* slots, Key* outputs) {
  using Kind = NetworkStep::Kind;
  if constexpr (kStep.kind == Kind::kLoad) slots[kStep.slot] = keys[kStep.a * kPitch + kStep.b];
  if constexpr (kStep.kind == Kind::kMin) slots[kStep.slot] = min(slots[kStep.a], slots[kStep.b]);
  if constexpr (kStep.kind == Kind::kMax) slots[kStep.slot] = max(slots[kStep.a], slots[kStep.b]);
  if constexpr (kStep.kind == Kind::kStore) outputs[kStep.b] = slots[kStep.a];
}

template <class Shape, class Key, int... kIndices>
__device__ __forceinline__ void run_network(const Key* keys, Key* outputs,
                                            std::integer_sequence<int, kIndices...>) {
  Key slots[Shape::kSlots];
  (run_step<Shape::template kStep<kIndices>, Shape::kPitch>(keys, slots, outputs), ...);
}

// Returns the greatest key that this thread has loaded.
template <class Shape, class Key>
__device__ Key load_square_tile(const RankFilter& op, Place corner, Key* tile) {
  constexpr unsigned kKeys = Shape::kRows * Shape::kPitch;
  constexpr int kLoads = ceil_div<int>(kKeys, kThreads);
  const TileReader reader(op, corner);
  Key greatest = 0;
  const auto keep = [&](unsigned index, Key bits) {
    tile[index] = op.codec.key(bits);
    greatest = max(greatest, tile[index]);
  };
  if (!reader.is_inside(Shape::kRows, Shape::kPitch)) {
#pragma unroll 1
    for (unsigned index = threadIdx.x; index < kKeys; index += kThreads) {
      keep(index, reader.anywhere<Key>(index / Shape::kPitch, index % Shape::kPitch));
    }
    return greatest;
  }
  const auto index_of = [](int i) { return min(threadIdx.x + i * kThreads, kKeys - 1); };
  const auto column_stride = static_cast<unsigned>(op.input.planes.columns.stride);
  const auto gap = static_cast<unsigned>(op.input.planes.rows.stride) - Shape::kPitch * column_stride;
  Key bits[kLoads];
  with_element_width<Key>(op, [&]<class Bits>(Bits) {
    const Bits* origin = reader.origin<Bits>();
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      bits[i] = __ldg(origin + (index_of(i) * column_stride + index_of(i) / Shape::kPitch * gap));
    }
  });
#pragma unroll
  for (int i = 0; i < kLoads; ++i) {
    if (i < kLoads - 1 || threadIdx.x + i * kThreads < kKeys) keep(threadIdx.x + i * kThreads, bits[i]);
  }
  return greatest;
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
  const bool has_nan = __syncthreads_or(op.is_nan(load_square_tile<Shape>(op, corner, tile)));

  const int row = threadIdx.x / Shape::kWidth * Shape::kOutputs;
  const int column = threadIdx.x % Shape::kWidth;
  const Key* keys = tile + row * Shape::kPitch + column;
  Key outputs[Shape::kOutputs];
  run_network<Shape>(keys, outputs, std::make_integer_sequence<int, Shape::kSteps>());
  if (has_nan) {
    const uint32_t with_nan = outputs_with_nan<kSide>(op, keys);
#pragma unroll
    for (int i = 0; i < Shape::kOutputs; ++i) {
      if (with_nan >> i & 1) outputs[i] = op.codec.last_key();
    }
  }

  const Planes& planes = op.input.planes;
  if (corner.column + column >= planes.columns.length) return;
  const auto rows = static_cast<int>(std::min<int64_t>(planes.rows.length - corner.row, Shape::kHeight)) - row;
  const auto stride = static_cast<unsigned>(planes.rows.stride);
  const int64_t first = planes.offset(corner) + (row * stride + column * static_cast<unsigned>(planes.columns.stride));
  with_element_width<Key>(op, [&]<class Bits>(Bits) {
    const Format<Bits> format(op.codec.type());
    Bits* result = static_cast<Bits*>(op.result) + first;
#pragma unroll
    for (int i = 0; i < Shape::kOutputs; ++i) {
      if (i < rows) result[i * stride] = format.from_key(outputs[i]);
    }
  });
}

// Returns whether there is a network for this call, among those of these sides.
template <class Key, int... kSides>
bool filter_square_medians(const RankFilter& op, CudaStream stream) {
  const Planes& planes = op.input.planes;
  const auto run = [&]<int kSide>(std::integral_constant<int, kSide>) {
    using Shape = SquareMedian<kSide>;
    // Smaller planes would leave most of a tile empty. Offsets within a tile have 32 bits.
    if (planes.rows.size != kSide || planes.columns.size != kSide || op.ignores_nan ||
        op.rank != planes.area() / 2 || planes.rows.length < Shape::kHeight / 2 ||
        planes.columns.length < Shape::kWidth / 2 || planes.rows.stride > INT32_MAX / Shape::kRows) {
      return false;
    }
    const TileGrid grid(planes, Shape::kHeight, Shape::kWidth);
    launch(square_medians<Key, kSide>, {grid.count(), kThreads}, stream, op, grid);
    return true;
  };
  return (run(std::integral_constant<int, kSides>()) || ...);
}

}  // namespace gpuops::cuda
