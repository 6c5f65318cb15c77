// Any statistic of any window, at a cost that follows its outline. Each *slider* is a thread that
// moves a RankSet of its own along a few outputs.
#pragma once

#include <algorithm>
#include <bit>

#include "ops/filter/cuda/planned_tiles.cuh"
#include "ops/filter/cuda/tile_sort.cuh"
#include "ops/filter/rank_set.h"

namespace gpuops::cuda {

template <class KeyType>
class SlidingRanks {
 public:
  using Key = KeyType;
  static constexpr int kMostThreads = 512;
  static constexpr int kOutputsPerThread[4] = {2, 4, 8, 16};
  static constexpr bool kTakesLargeWindows = true;

  // It slides where the fewest keys change, and else across the rows, so that lanes lie along them.
  explicit SlidingRanks(const RankFilter& op) : lines_(op.footprint().line_count(2)) {
    for (int axis = 1; axis >= 0; --axis) {
      const int lines = op.footprint().line_count(axis);
      const bool is_long = op.input.volumes.axes[axis].length >= 8;
      if (is_long && lines < lines_ + (axis_ == 2)) axis_ = axis, lines_ = lines;
    }
  }

  // The keys, two arrays of positions, and the lines of taps.
  int tile_bytes(const TileShape& shape) const {
    return shape.keys() * (sizeof(Key) + 2 * sizeof(uint16_t)) + lines_ * sizeof(ushort2);
  }

  // The sort's counters, and after them the sets.
  static int scratch_bytes(const TileShape& shape, int room) {
    return std::max(sorting_bytes(shape.threads()), slider_count(shape, room) * set_bytes(shape));
  }

  double instructions(const RankFilter& op, const TileShape& shape) const {
    const int sliders = slider_count(shape, shape.scratch_bytes);
    const double start = 7.0 * op.taps() + shape.keys() / 16.0;
    const double each = 100 + 20 * lines_ + start / (1 << length_bits(shape, sliders));
    return sorting_instructions(shape.keys(), shape.threads(), op.codec.type().bytes) +
           shape.outputs() * each * shape.threads() / sliders;
  }

  void fit_to(const RankFilter&, const TileShape& shape) {
    sliders_ = slider_count(shape, shape.scratch_bytes);
    length_bits_ = length_bits(shape, sliders_);
    step_ = shape.steps()[axis_];
    for (int axis = axis_ + 1; axis < kWindowAxes; ++axis) output_step_ *= shape.side(axis);
  }

  __device__ void filter(const RankFilter& op, const Tile<Key>& tile) const {
    const int count = tile.shape.keys();
    const Key* keys = tile.keys;
    auto* positions = reinterpret_cast<uint16_t*>(tile.keys + count);
    auto* lines = reinterpret_cast<ushort2*>(positions + 2 * count);
    __shared__ int found;
    if (threadIdx.x == 0) found = 0;
    const bool has_nan = tile.load();
#pragma unroll 1
    for (int cell = threadIdx.x; cell < op.footprint().cells(); cell += blockDim.x) {
      const int length = op.footprint().line_length(cell, axis_);
      if (length == 0) continue;
      const int first = op.footprint().position(cell, tile.shape.steps());
      lines[atomicAdd(&found, 1)] = make_ushort2(first, first + (length - 1) * step_);
    }
    const uint16_t* order = sort_positions(keys, count, op.codec.type().bytes, positions,
                                           positions + count, dynamic_shared<uint32_t>());
    uint16_t* ranks = order == positions ? positions + count : positions;
    for (int i = threadIdx.x; i < count; i += blockDim.x) ranks[order[i]] = i;
    __syncthreads();
    if (threadIdx.x >= sliders_) return;
    if (!has_nan && op.statistic == RankFilter::Statistic::kElement) {
      return slide<true>(op, tile, order, ranks, lines, count);
    }
    const int numbers = partition_point(count, [&](int i) { return !op.is_nan(keys[order[i]]); });
    slide<false>(op, tile, order, ranks, lines, numbers);
  }

 private:
  static int set_bytes(const TileShape& shape) {
    return rank_word_count(shape.keys()) * sizeof(uint32_t);
  }
  static int slider_count(const TileShape& shape, int room) {
    const unsigned fitting = std::max(room / set_bytes(shape), 1);
    return std::min<int>(std::bit_floor(fitting), shape.threads());
  }
  // Of the outputs that a set moves along.
  int length_bits(const TileShape& shape, int sliders) const {
    return std::min(shape.bits[axis_], bit_width(shape.outputs() / sliders - 1));
  }

  template <bool kIsPlain>
  __device__ void slide(const RankFilter& op, const Tile<Key>& tile, const uint16_t* order,
                        const uint16_t* ranks, const ushort2* lines, int numbers) const {
    const TileShape& shape = tile.shape;
#pragma unroll 1
    for (int path = threadIdx.x; path < shape.outputs() >> length_bits_; path += sliders_) {
      const int aside = path & (output_step_ - 1);
      int output = ((path - aside) << length_bits_) + aside;
      const uint16_t* window = ranks + shape.position_of(shape.indices_of_output(output));
      RankSet<kIsPlain ? 1 : 3, !kIsPlain> members(dynamic_shared<uint32_t>() + threadIdx.x,
                                                   sliders_, shape.keys(), numbers);
#pragma unroll 1
      for (int i = 0; i < lines_; ++i) {
        const ushort2 line = lines[i];
#pragma unroll 4
        for (int j = line.x; j <= line.y; j += step_) members.toggle(window[j], 1);
      }
      const auto key_of = [&](int rank, Near near) {
        return tile.keys[order[members.find(rank, static_cast<int>(near))]];
      };
      int hint = op.taps() / 4;
#pragma unroll 1
      for (int left = 1 << length_bits_;; output += output_step_, window += step_) {
        tile.write(output, [&](int) {
          return kIsPlain ? key_of(op.rank, Near::kMiddle)
                          : op.finish<Key>(members.nans(), key_of, hint);
        });
        if (--left == 0) break;
#pragma unroll 4
        for (int i = 0; i < lines_; ++i) {
          const ushort2 line = lines[i];
          const uint32_t leaving = window[line.x], entering = window[line.y + step_];
          members.toggle(leaving, -1);
          members.toggle(entering, 1);
        }
      }
    }
  }

  int axis_ = 2;
  int lines_;
  int sliders_ = 0;
  int length_bits_ = 0;
  // Along the axis, among the keys and among the outputs.
  int step_ = 0;
  int output_step_ = 1;
};

}  // namespace gpuops::cuda
