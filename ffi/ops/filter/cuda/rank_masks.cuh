// Any rank of any rectangle, at a cost that grows far more slowly than its area.
//
// A block sorts its tile once. Each row of outputs then gets a bitmask over the sorted keys, which
// marks those within its windows' rows, and so does each column. A window is the AND of two masks,
// so finding a rank in it takes one population count for every 32 keys.
#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/ranks.h"
#include "ops/filter/cuda/planned_tiles.cuh"
#include "ops/filter/cuda/tile_sort.cuh"

namespace gpuops::cuda {

// Bit j of lane i's word becomes bit i of lane j's.
__device__ inline uint32_t transpose_bits(uint32_t word) {
  uint32_t low_halves = 0xffff;
#pragma unroll
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const bool is_upper = lane_index() & distance;
    const uint32_t other = __shfl_xor_sync(kWholeWarp, word, distance);
    const uint32_t moved = __funnelshift_l(other, other, is_upper ? kWarp - distance : distance);
    const uint32_t kept = is_upper ? ~low_halves : low_halves;
    word = (word & kept) | (moved & ~kept);
    low_halves ^= low_halves << distance / 2;
  }
  return word;
}

// The masks of some *groups* of 128 ranks at a time, in shared memory.
class MaskTable {
 public:
  static constexpr int kGroup = 4 * kWarp;

  // The rows and then the columns.
  GPUOPS_HOST_DEVICE static int lines(const TileShape& shape) {
    return std::max(shape.side(1), int{kWarp}) + std::max(shape.side(2), int{kWarp});
  }

  __device__ MaskTable(const Volumes& volumes, const TileShape& shape, const uint16_t* order)
      : volumes_(volumes),
        shape_(shape),
        order_(order),
        lines_(lines(shape)),
        row_lines_(max(shape.side(1), kWarp)) {}

  // Calls `use(first rank, groups)` on parts of these ranks, until it has returned true in every
  // thread. Ranks outside the range are in no mask.
  template <class Use>
  __device__ void for_each_part(int begin, int end, Use use) const {
    const int capacity = shape_.scratch_bytes / (lines_ * sizeof(uint4));
#pragma unroll 1
    for (int first = begin; first < end; first += capacity * kGroup) {
      const int groups = min(capacity, ceil_div(end - first, kGroup));
      fill(first, end, groups);
      __syncthreads();
      if (__syncthreads_and(use(first, groups))) return;
    }
  }

  // Of the thread's i-th output.
  __device__ uint4 window(int i, int group) const {
    const int output = threadIdx.x + i * blockDim.x;
    const uint4* masks = dynamic_shared<uint4>() + group * lines_;
    const uint4 row = masks[output >> shape_.bits[2]];
    const uint4 column = masks[row_lines_ + (output & (shape_.side(2) - 1))];
    return {row.x & column.x, row.y & column.y, row.z & column.z, row.w & column.w};
  }

 private:
  // A warp makes 32 lines of a group. Each lane marks the lines whose windows hold its key.
  __device__ void fill(int first, int end, int groups) const {
    int group = 0;
#pragma unroll 1
    for (int line = threadIdx.x - lane_index();; line += blockDim.x) {
      for (; line >= lines_; line -= lines_) ++group;
      if (group >= groups) return;
      const bool is_row = line < row_lines_;
      const int size = is_row ? volumes_.rows().size : volumes_.columns().size;
      const auto word = [&](int i) {
        const int rank = first + group * kGroup + i * kWarp + lane_index();
        const int position = order_[min(rank, end - 1)];
        const int reach = 1 - line +
                          (is_row ? shape_.key_columns.quotient(position)
                                  : shape_.key_columns.remainder(position) + row_lines_);
        const auto lowest = [](int count) { return __funnelshift_lc(~0u, 0, max(count, 0)); };
        return transpose_bits(rank < end ? lowest(reach) & ~lowest(reach - size) : 0);
      };
      dynamic_shared<uint4>()[group * lines_ + line + lane_index()] = {word(0), word(1), word(2),
                                                                       word(3)};
    }
  }

  const Volumes& volumes_;
  const TileShape& shape_;
  const uint16_t* order_;
  int lines_;
  int row_lines_;
};

__device__ inline int count_bits(uint4 mask) {
  return __popc(mask.x) + __popc(mask.y) + __popc(mask.z) + __popc(mask.w);
}

// The place of the set bit that has `skipped` others before it.
__device__ inline int find_bit(uint4 mask, int skipped) {
  int place = 0;
  const auto passes = [&](int count, int bits) {
    const bool is_past = count <= skipped;
    skipped -= is_past ? count : 0;
    place += is_past ? bits : 0;
    return is_past;
  };
  if (passes(__popc(mask.x) + __popc(mask.y), 64)) mask = {mask.z, mask.w, 0, 0};
  const uint32_t word = passes(__popc(mask.x), 32) ? mask.y : mask.x;
  return place + gpuops::find_bit(word, skipped);
}

template <class KeyType>
struct RankMasks {
  using Key = KeyType;
  static constexpr int kOutputs = 4;
  static constexpr int kMostThreads = 1024;
  static constexpr int kOutputsPerThread[1] = {kOutputs};
  static constexpr bool kTakesLargeWindows = true;

  explicit RankMasks(const RankFilter&) {}

  static int tile_bytes(const TileShape& shape) {
    return shape.keys() * (sizeof(Key) + 2 * sizeof(uint16_t));
  }

  // The sort's counters, and after them the masks.
  static int scratch_bytes(const TileShape& shape, int) {
    return std::max<int>(sorting_bytes(shape.threads()), MaskTable::lines(shape) * sizeof(uint4));
  }

  static double instructions(const RankFilter& op, const TileShape& shape) {
    const int groups = ceil_div(shape.keys(), MaskTable::kGroup);
    return sorting_instructions(shape.keys(), shape.threads(), op.codec.type().bytes) +
           groups * (MaskTable::lines(shape) * 80.0 + shape.threads() * kOutputs * 15.0);
  }

  __device__ void filter(const RankFilter& op, const Tile<Key>& tile) const {
    const int count = tile.shape.keys();
    Key* keys = tile.keys;
    const bool has_nan = tile.load();
    auto* positions = reinterpret_cast<uint16_t*>(keys + count);
    const uint16_t* order = sort_positions(keys, count, op.codec.type().bytes, positions,
                                           positions + count, dynamic_shared<uint32_t>());
    select<false>(op, tile, order, has_nan);
    if (op.averages() && (has_nan || op.taps() % 2 == 0)) average(op, tile, order, has_nan);
  }

 private:
  // Out of line, so that the other filters keep their registers.
  __device__ __noinline__ static void average(const RankFilter& op, Tile<Key> tile,
                                              const uint16_t* order, bool has_nan) {
    select<true>(op, tile, order, has_nan);
  }

  // Writes each window's element of the op's rank. With kAverages, it finds the lower middle one,
  // and writes the mean of that and the first.
  template <bool kAverages>
  __device__ static void select(const RankFilter& op, const Tile<Key>& tile, const uint16_t* order,
                                bool has_nan) {
    const int count = tile.shape.keys();
    const Key* keys = tile.keys;
    const MaskTable table(op.input.volumes, tile.shape, order);

    // First the NaNs of each window, and then how many of its keys are still to be skipped.
    int wanted[kOutputs] = {};
    if (has_nan) {
      const int numbers = partition_point(count, [&](int i) { return !op.is_nan(keys[order[i]]); });
      table.for_each_part(numbers, count, [&](int, int groups) {
#pragma unroll 1
        for (int group = 0; group < groups; ++group) {
#pragma unroll
          for (int i = 0; i < kOutputs; ++i) wanted[i] += count_bits(table.window(i, group));
        }
        return false;
      });
    }
#pragma unroll
    for (int& own : wanted) {
      const int numbers = op.ignores_nan || own == 0 ? op.taps() - own : 0;
      own = op.rank_beside(own) - (kAverages && numbers > 0 && numbers % 2 == 0);
    }

    int ranks[kOutputs];
    table.for_each_part(0, count, [&](int first, int groups) {
      // The groups before the one that holds an output's key, and the keys to skip in that one.
      int skipped[kOutputs];
      int passed[kOutputs] = {};
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) skipped[i] = wanted[i];
#pragma unroll 1
      for (int group = 0; group < groups; ++group) {
#pragma unroll
        for (int i = 0; i < kOutputs; ++i) {
          wanted[i] -= count_bits(table.window(i, group));
          if (wanted[i] >= 0) {
            skipped[i] = wanted[i];
            passed[i] = group + 1;
          }
        }
      }
      bool is_done = true;
#pragma unroll
      for (int i = 0; i < kOutputs; ++i) {
        is_done &= wanted[i] < 0;
        if (skipped[i] < 0 || wanted[i] >= 0) continue;
        ranks[i] = first + passed[i] * MaskTable::kGroup +
                   find_bit(table.window(i, passed[i]), skipped[i]);
      }
      return is_done;
    });
#pragma unroll
    for (int i = 0; i < kOutputs; ++i) {
      const int output = threadIdx.x + i * blockDim.x;
      tile.write(output, [&](int) {
        const Key key = keys[order[ranks[i]]];
        return kAverages ? static_cast<Key>(op.between(key, tile.written(output), 0.5)) : key;
      });
    }
  }
};

}  // namespace gpuops::cuda
