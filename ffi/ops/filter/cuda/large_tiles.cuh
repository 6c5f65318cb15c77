// Tiles whose shape is chosen for the window. They lie in shared memory, or else in the workspace.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <optional>

#include "ops/filter/cuda/tiles.cuh"
#include "runtime/cuda/device.h"

namespace gpuops::cuda {

// Both sides of its outputs are powers of two.
struct LargeTile {
  static constexpr int kOutputsPerThread = 4;
  static constexpr int kMostThreads = 1024;
  // So that a position has 16 bits.
  static constexpr int kMostKeys = 1 << 16;

  TileGrid grid;
  int rows;
  NarrowDivisor pitch;
  // What precedes the keys in shared memory.
  int scratch_bytes = 0;
  // The keys, and the method's arrays of their size.
  int bytes = 0;
  uint4* workspace = nullptr;

  LargeTile(const Planes& planes, int height, int width)
      : grid(planes, height, width),
        rows(height + planes.rows.size - 1),
        pitch(width + planes.columns.size - 1) {}

  GPUOPS_HOST_DEVICE int keys() const { return rows * pitch.value(); }
  int threads() const { return grid.height * grid.width / kOutputsPerThread; }

  __device__ int output_row(int i) const { return output(i) >> (__ffs(grid.width) - 1); }
  __device__ int output_column(int i) const { return output(i) & (grid.width - 1); }

  template <class Key, class Convert>
  __device__ void load(const RankFilter& op, Place corner, Key* to, Convert convert) const {
    constexpr int kBatch = 4;
    const TileReader reader(op, corner);
    if (!reader.is_inside(rows, pitch.value())) {
#pragma unroll 1
      for (int i = threadIdx.x; i < keys(); i += blockDim.x) {
        to[i] = convert(op.codec.key(reader.anywhere<Key>(pitch.quotient(i), pitch.remainder(i))));
      }
      return;
    }
#pragma unroll 1
    for (int first = threadIdx.x; first < keys(); first += kBatch * blockDim.x) {
      Key bits[kBatch];
      with_element_width<Key>(op, [&]<class Bits>(Bits) {
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int index = min(first + i * static_cast<int>(blockDim.x), keys() - 1);
          bits[i] = __ldg(reader.origin<Bits>() +
                          reader.offset(pitch.quotient(index), pitch.remainder(index)));
        }
      });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int index = first + i * blockDim.x;
        if (index < keys()) to[index] = convert(op.codec.key(bits[i]));
      }
    }
  }

 private:
  __device__ static int output(int i) { return threadIdx.x + i * blockDim.x; }
};

template <class Method, bool kInShared>
__global__ void __launch_bounds__(LargeTile::kMostThreads)
    filter_tiles(const __grid_constant__ RankFilter op, const __grid_constant__ LargeTile tile) {
  uint4* memory = kInShared ? dynamic_shared<uint4>() + tile.scratch_bytes / sizeof(uint4)
                            : tile.workspace + int64_t{blockIdx.x} * tile.bytes / sizeof(uint4);
#pragma unroll 1
  for (int64_t index = blockIdx.x; index < tile.grid.count(); index += gridDim.x) {
    Method::filter(op, tile, tile.grid.corner(index), reinterpret_cast<Method::Key*>(memory));
    __syncthreads();
  }
}

// A Method gives the memory that it needs, and estimates the instructions for one tile.
template <class Method>
void filter_large_tiles(const RankFilter& op, CudaStream stream) {
  const Planes& planes = op.input.planes;
  const auto shared = static_cast<int64_t>(allow_most_shared_memory(filter_tiles<Method, true>));
  const int64_t multiprocessors = device_attribute(cudaDevAttrMultiProcessorCount);
  const int64_t workspace = op.workspace.capacity_for<uint4>() * sizeof(uint4);
  std::optional<LargeTile> best;
  int64_t best_blocks = 0;
  double least = std::numeric_limits<double>::infinity();
  for (int threads = kWarp; threads <= LargeTile::kMostThreads; threads *= 2) {
    const int outputs = threads * LargeTile::kOutputsPerThread;
    for (int width = 1; width <= outputs; width *= 2) {
      LargeTile tile(planes, outputs / width, width);
      if (int64_t{tile.rows} * tile.pitch.value() > LargeTile::kMostKeys) continue;
      tile.scratch_bytes = round_up<int>(Method::scratch_bytes(tile), sizeof(uint4));
      tile.bytes = round_up<int>(tile.keys() * Method::kBytesPerKey, sizeof(uint4));
      const bool fits = tile.scratch_bytes + tile.bytes <= shared;
      const int64_t blocks = std::min(tile.grid.count(), fits ? INT32_MAX : workspace / tile.bytes);
      if (blocks == 0 || tile.scratch_bytes > shared) continue;
      // Few resident threads hide little latency, and short rows waste most of each sector.
      const int64_t per_multiprocessor =
          std::min(shared / std::max(tile.scratch_bytes + fits * tile.bytes, 1), int64_t{32});
      const double resident = threads * std::min<double>(per_multiprocessor, 1.0 * blocks / multiprocessors);
      const double cost = (Method::instructions(op, tile) + tile.keys() * 100.0 / tile.pitch.value()) *
                          tile.grid.count() * (1 + 400 / std::min(resident, 1024.0)) * (fits ? 1 : 2);
      if (cost >= least) continue;
      if (!fits) tile.workspace = Workspace(op.workspace).take<uint4>(1);
      least = cost;
      best = tile;
      best_blocks = blocks;
    }
  }
  require(best.has_value(), "this GPU has too little shared memory");
  const auto kernel = best->workspace ? filter_tiles<Method, false> : filter_tiles<Method, true>;
  const size_t bytes = best->scratch_bytes + (best->workspace ? 0 : best->bytes);
  allow_most_shared_memory(kernel);
  launch(kernel, {best_blocks, best->threads(), bytes}, stream, op, *best);
}

}  // namespace gpuops::cuda
