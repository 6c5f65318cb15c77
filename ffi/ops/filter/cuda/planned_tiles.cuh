// Tiles whose shape is chosen for the window. They lie in shared memory, or else in the workspace.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>

#include "ops/filter/cuda/tiles.cuh"
#include "runtime/cuda/device.h"

namespace gpuops::cuda {

struct TileShape {
  // So that a position has 16 bits.
  static constexpr int kMostKeys = 1 << 16;

  // Along each axis, it has 2^bits outputs.
  Sides bits;
  Sides key_counts;
  int thread_count;
  // What precedes the keys in shared memory.
  int scratch_bytes = 0;
  // The keys, and the method's arrays of their size.
  int bytes = 0;
  // These are set once the shape is chosen.
  TileGrid grid;
  NarrowDivisor key_rows, key_columns;
  uint4* workspace = nullptr;

  TileShape(const Footprint& window, Sides bits, int threads) : bits(bits), thread_count(threads) {
    for (int i = 0; i < kWindowAxes; ++i) key_counts[i] = side(i) + window.sizes[i] - 1;
  }

  GPUOPS_HOST_DEVICE int side(int axis) const { return 1 << bits[axis]; }
  GPUOPS_HOST_DEVICE Sides sides() const { return {side(0), side(1), side(2)}; }
  GPUOPS_HOST_DEVICE Sides key_sides() const { return key_counts; }
  GPUOPS_HOST_DEVICE Sides steps() const {
    return {key_counts[1] * key_counts[2], key_counts[2], 1};
  }
  GPUOPS_HOST_DEVICE int threads() const { return thread_count; }
  GPUOPS_HOST_DEVICE int keys() const { return key_counts[0] * steps()[0]; }
  GPUOPS_HOST_DEVICE int outputs() const { return 1 << (bits[0] + bits[1] + bits[2]); }

  __device__ Sides indices_of(int position) const {
    const int line = key_columns.quotient(position), layer = key_rows.quotient(line);
    return {layer, line - layer * key_counts[1], position - line * key_counts[2]};
  }

  __device__ Sides indices_of_output(int output) const {
    const int line = output >> bits[2];
    return {line >> bits[1], line & (side(1) - 1), output & (side(2) - 1)};
  }

  // Of the first cell of an output's window.
  __device__ int position_of(Sides at) const {
    return (at[0] * key_counts[1] + at[1]) * key_counts[2] + at[2];
  }
};

// One tile of that shape.
template <class Key>
class Tile {
 public:
  const TileShape& shape;
  Key* const keys;

  __device__ Tile(const RankFilter& op, const TileShape& shape, int64_t index, Key* keys)
      : shape(shape), keys(keys), op_(op), index_(index) {
    const Place corner = shape.grid.corner(index);
    offset_ = op.input.volumes.offset(corner);
#pragma unroll
    for (int i = 0; i < kWindowAxes; ++i) {
      sides_[i] = std::min<int64_t>(op.input.volumes.axes[i].length - corner.at[i], shape.side(i));
    }
  }

  template <class Convert = std::identity>
  __device__ bool load(Convert convert = {}) const {
    return load_tile<6>(op_, shape, shape.grid.corner(index_), offset_, keys, convert);
  }

  // Writes `key(position of its window)`, unless the output lies beyond the volume.
  template <class KeyAt>
  __device__ void write(int output, KeyAt key) const {
    const Sides at = shape.indices_of_output(output);
    if ((at[0] >= sides_[0]) | (at[1] >= sides_[1]) | (at[2] >= sides_[2])) return;
    const Key own = key(shape.position_of(at));
    with_width_for<Key>(op_.codec.type(), [&]<class Bits>(Bits) {
      static_cast<Bits*>(op_.result)[offset_of(at)] = Format<Bits>(op_.codec.type()).from_key(own);
    });
  }

  // What this thread has written.
  __device__ Key written(int output) const {
    const int64_t offset = offset_of(shape.indices_of_output(output));
    return op_.codec.key(static_cast<Key>(Number::at(op_.result, op_.codec.type(), offset).bits));
  }

 private:
  __device__ int64_t offset_of(Sides at) const {
    return offset_ +
           op_.input.volumes.distance(std::bit_cast<std::array<uint32_t, kWindowAxes>>(at));
  }

  const RankFilter& op_;
  int64_t index_;
  int64_t offset_;
  Sides sides_;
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

// Tries every shape. A Method gives the bytes that a tile needs, and those that it wants of the
// shared memory that is left, and estimates its instructions.
template <class Method>
TilePlan plan_tiles(const RankFilter& op, const Method& method) {
  const Volumes& volumes = op.input.volumes;
  const auto shared = static_cast<int>(allow_most_shared_memory(filter_tiles<Method, true>));
  const double multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t workspace = op.workspace.capacity_for<uint4>() * sizeof(uint4);
  std::optional<TilePlan> best;
  double least = std::numeric_limits<double>::infinity();
  const auto consider = [&](TileShape shape) {
    const Sides keys = shape.key_sides();
    if (int64_t{keys[0]} * keys[1] * keys[2] > TileShape::kMostKeys) return;
    const auto scratch_in = [&](int room) {
      return round_up<int>(method.scratch_bytes(shape, room), sizeof(uint4));
    };
    shape.bytes = round_up<int>(method.tile_bytes(shape), sizeof(uint4));
    const bool fits = scratch_in(0) + shape.bytes <= shared;
    shape.scratch_bytes = scratch_in((shared - fits * shape.bytes) & -16);
    const int64_t tiles = TileGrid::count_of(volumes, shape.sides());
    const int64_t blocks = fits ? tiles : std::min(tiles, workspace / shape.bytes);
    if (blocks == 0 || shape.scratch_bytes > shared) return;
    // Few resident threads hide little latency, and short rows waste most of each sector.
    const int64_t room = shared / std::max(shape.scratch_bytes + fits * shape.bytes, 1);
    const double resident =
        shape.threads() * std::min({1.0 * room, 32.0, blocks / multiprocessors});
    const double instructions = method.instructions(op, shape) + shape.threads() * 300.0 +
                                shape.keys() * (25 + 300.0 / keys[2]);
    const double cost =
        instructions * tiles * (1 + 400 / std::min(resident, 1024.0)) * (fits ? 1 : 2);
    if (cost < least) best = {shape, blocks, fits};
    least = std::min(least, cost);
  };
  const int deepest = bit_width(std::min<int64_t>(volumes.layers().length, 32) - 1);
  for (int threads = kWarp; threads <= Method::kMostThreads; threads *= 2) {
    for (const int per_thread : Method::kOutputsPerThread) {
      const int bits = bit_width(threads * per_thread - 1);
      for (int layers = 0; layers <= deepest; ++layers) {
        for (int rows = bits - layers; rows >= 0; --rows) {
          consider(TileShape(op.footprint(), {layers, rows, bits - layers - rows}, threads));
        }
      }
    }
  }
  require(best.has_value(), "this GPU has too little shared memory");
  TileShape& shape = best->shape;
  shape.grid = TileGrid(volumes, shape.sides());
  shape.key_rows = NarrowDivisor(shape.key_counts[1]);
  shape.key_columns = NarrowDivisor(shape.key_counts[2]);
  return *best;
}

template <class Method>
void filter_planned_tiles(const RankFilter& op, CudaStream stream) {
  Method method(op);
  auto [shape, blocks, is_in_shared] = plan_tiles(op, method);
  if constexpr (requires { method.fit_to(op, shape); }) method.fit_to(op, shape);
  auto kernel = filter_tiles<Method, true>;
  if constexpr (Method::kTakesLargeWindows) {
    if (!is_in_shared) {
      kernel = filter_tiles<Method, false>;
      allow_most_shared_memory(kernel);
      shape.workspace = Workspace(op.workspace).take<uint4>(blocks * shape.bytes / sizeof(uint4));
    }
  }
  const size_t bytes = shape.scratch_bytes + (is_in_shared ? shape.bytes : 0);
  launch(kernel, {blocks, shape.threads(), bytes}, stream, op, shape, method);
}

}  // namespace gpuops::cuda
