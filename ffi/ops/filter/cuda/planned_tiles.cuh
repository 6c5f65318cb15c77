// Tiles whose shape is chosen for the window. They lie in shared memory, or else in the workspace.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>

#include "ops/filter/cuda/tiles.cuh"
#include "runtime/cuda/device.h"

namespace gpuops::cuda {

// Both sides of its outputs are powers of two.
struct TileShape {
  // So that a position has 16 bits.
  static constexpr int kMostKeys = 1 << 16;

  TileGrid grid;
  int key_rows;
  NarrowDivisor key_columns;
  int thread_count;
  // What precedes the keys in shared memory.
  int scratch_bytes = 0;
  // The keys, and the method's arrays of their size.
  int bytes = 0;
  uint4* workspace = nullptr;

  TileShape(const Planes& planes, int height, int width, int threads)
      : grid(planes, height, width),
        key_rows(height + planes.rows.size - 1),
        key_columns(width + planes.columns.size - 1),
        thread_count(threads) {}

  GPUOPS_HOST_DEVICE int rows() const { return key_rows; }
  GPUOPS_HOST_DEVICE int pitch() const { return key_columns.value(); }
  GPUOPS_HOST_DEVICE int threads() const { return thread_count; }
  GPUOPS_HOST_DEVICE int keys() const { return rows() * pitch(); }
  GPUOPS_HOST_DEVICE int outputs() const { return grid.height * grid.width; }
  __device__ int row_of(int index) const { return key_columns.quotient(index); }

  __device__ int output_row(int output) const { return output >> (__ffs(grid.width) - 1); }
  __device__ int output_column(int output) const { return output & (grid.width - 1); }
};

// One tile of that shape.
template <class Key>
class Tile {
 public:
  const TileShape& shape;
  Key* const keys;

  __device__ Tile(const RankFilter& op, const TileShape& shape, int64_t index, Key* keys)
      : shape(shape),
        keys(keys),
        op_(op),
        corner_(shape.grid.corner(index)),
        offset_(op.input.planes.offset(corner_)),
        height_(std::min<int64_t>(op.input.planes.rows.length - corner_.row, shape.grid.height)),
        width_(
            std::min<int64_t>(op.input.planes.columns.length - corner_.column, shape.grid.width)) {}

  template <class Convert = std::identity>
  __device__ bool load(Convert convert = {}) const {
    return load_tile<6>(op_, shape, corner_, offset_, keys, convert);
  }

  // Writes `key(position of its window)`, unless the output lies beyond the plane.
  template <class KeyAt>
  __device__ void write(int output, KeyAt key) const {
    const int row = shape.output_row(output);
    const int column = shape.output_column(output);
    if (row >= height_ || column >= width_) return;
    const int64_t offset = offset_of(output);
    const Key own = key(row * shape.pitch() + column);
    with_width_for<Key>(op_.codec.type(), [&]<class Bits>(Bits) {
      static_cast<Bits*>(op_.result)[offset] = Format<Bits>(op_.codec.type()).from_key(own);
    });
  }

  // What this thread has written.
  __device__ Key written(int output) const {
    const Number own = Number::at(op_.result, op_.codec.type(), offset_of(output));
    return op_.codec.key(static_cast<Key>(own.bits));
  }

 private:
  __device__ int64_t offset_of(int output) const {
    const Planes& planes = op_.input.planes;
    return offset_ + shape.output_row(output) * planes.rows.stride +
           shape.output_column(output) * planes.columns.stride;
  }

  const RankFilter& op_;
  Place corner_;
  int64_t offset_;
  int height_;
  int width_;
};

template <class Method, bool kInShared>
__global__ void __launch_bounds__(Method::kMostThreads)
    filter_tiles(const __grid_constant__ RankFilter op, const __grid_constant__ TileShape shape,
                 const __grid_constant__ Method method) {
  using Key = Method::Key;
  if constexpr (kInShared) {
    uint4* memory = dynamic_shared<uint4>() + shape.scratch_bytes / sizeof(uint4);
    method.filter(op, Tile<Key>(op, shape, blockIdx.x, reinterpret_cast<Key*>(memory)));
  } else {
    uint4* memory = shape.workspace + int64_t{blockIdx.x} * shape.bytes / sizeof(uint4);
#pragma unroll 1
    for (int64_t index = blockIdx.x; index < shape.grid.count(); index += gridDim.x) {
      method.filter(op, Tile<Key>(op, shape, index, reinterpret_cast<Key*>(memory)));
      __syncthreads();
    }
  }
}

struct TilePlan {
  TileShape shape;
  int64_t blocks;
  bool is_in_shared;
};

// Tries every shape. A Method gives the memory that a tile needs, and estimates its instructions.
template <class Method>
TilePlan plan_tiles(const RankFilter& op) {
  const auto shared = static_cast<int64_t>(allow_most_shared_memory(filter_tiles<Method, true>));
  const double multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t workspace = op.workspace.capacity_for<uint4>() * sizeof(uint4);
  std::optional<TilePlan> best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](TileShape shape) {
    if (int64_t{shape.rows()} * shape.pitch() > TileShape::kMostKeys) return;
    shape.scratch_bytes = round_up<int>(Method::scratch_bytes(shape), sizeof(uint4));
    shape.bytes = round_up<int>(shape.keys() * Method::kBytesPerKey, sizeof(uint4));
    const bool fits = shape.scratch_bytes + shape.bytes <= shared;
    const int64_t blocks =
        fits ? shape.grid.count() : std::min(shape.grid.count(), workspace / shape.bytes);
    if (blocks == 0 || shape.scratch_bytes > shared) return;
    // Few resident threads hide little latency, and short rows waste most of each sector.
    const int64_t room = shared / std::max(shape.scratch_bytes + fits * shape.bytes, 1);
    const double resident =
        shape.threads() * std::min({1.0 * room, 32.0, blocks / multiprocessors});
    const double instructions = Method::instructions(op, shape) + shape.threads() * 300.0 +
                                shape.keys() * (25 + 300.0 / shape.pitch());
    const double cost =
        instructions * shape.grid.count() * (1 + 400 / std::min(resident, 1024.0)) * (fits ? 1 : 2);
    if (cost < least) best = {shape, blocks, fits};
    least = std::min(least, cost);
  };
  for (int threads = kWarp; threads <= Method::kMostThreads; threads *= 2) {
    for (const int per_thread : Method::kOutputsPerThread) {
      const int outputs = threads * per_thread;
      for (int width = 1; width <= outputs; width *= 2) {
        consider(TileShape(op.input.planes, outputs / width, width, threads));
      }
    }
  }
  require(best.has_value(), "this GPU has too little shared memory");
  return *best;
}

template <class Method>
void filter_planned_tiles(const RankFilter& op, CudaStream stream) {
  auto [shape, blocks, is_in_shared] = plan_tiles<Method>(op);
  auto kernel = filter_tiles<Method, true>;
  if constexpr (Method::kTakesLargeWindows) {
    if (!is_in_shared) {
      kernel = filter_tiles<Method, false>;
      allow_most_shared_memory(kernel);
      shape.workspace = Workspace(op.workspace).take<uint4>(blocks * shape.bytes / sizeof(uint4));
    }
  }
  const size_t bytes = shape.scratch_bytes + (is_in_shared ? shape.bytes : 0);
  launch(kernel, {blocks, shape.threads(), bytes}, stream, op, shape, Method(op, shape));
}

}  // namespace gpuops::cuda
