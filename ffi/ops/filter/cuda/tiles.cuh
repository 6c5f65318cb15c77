// A block loads the keys that a box of outputs needs, which is its *tile*.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "ops/filter/rank_filter.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The tiles of interleaved volumes are neighbours, so that they meet in the cache.
class TileGrid {
 public:
  TileGrid() = default;

  // A tile has `sides` outputs.
  TileGrid(const Volumes& volumes, Sides sides)
      : sides_(sides), interleaved_(volumes.columns().stride), count_(count_of(volumes, sides)) {
    for (int i = 0; i < kWindowAxes; ++i) {
      tiles_[i] = Divisor(ceil_div<int64_t>(volumes.axes[i].length, sides[i]));
    }
  }

  static int64_t count_of(const Volumes& volumes, Sides sides) {
    int64_t count = volumes.count;
    for (int i = 0; i < kWindowAxes; ++i)
      count *= ceil_div<int64_t>(volumes.axes[i].length, sides[i]);
    return count;
  }

  GPUOPS_HOST_DEVICE int64_t count() const { return count_; }

  // Of the first output.
  __device__ Place corner(int64_t tile) const {
    const int64_t inner = interleaved_.peel(tile);
    Place place;
#pragma unroll
    for (int i = kWindowAxes - 1; i >= 0; --i) place.at[i] = tiles_[i].peel(tile) * sides_[i];
    place.volume = tile * interleaved_.value() + inner;
    return place;
  }

 private:
  Sides sides_ = {};
  Divisor interleaved_;
  Divisor tiles_[kWindowAxes];
  int64_t count_ = 0;
};

// Some of a tile's indices along one axis, counted from its first key.
struct TileRange {
  // Those that an output within the volume needs.
  int needed;
  // Those of them that lie in the device's own part.
  int first;
  int count;

  __device__ TileRange(const WindowAxis& axis, int64_t corner, int keys)
      : needed(std::min<int64_t>(keys, axis.length - corner + axis.size - 1)),
        first(std::max<int64_t>(axis.before - corner, 0)),
        count(std::clamp<int64_t>(axis.valid_length() + axis.before - corner, first, needed) -
              first) {}

  // Of the one layer of a plane.
  __device__ TileRange() : needed(1), first(0), count(1) {}

  __device__ bool has(int index) const { return static_cast<unsigned>(index - first) < count; }
  // The i-th of those that are needed from elsewhere.
  __device__ int outside(int i) const { return i < first ? i : i + count; }
};

// Fills a tile with `convert(key)`, with kBatch loads in flight in each thread. A Shape has
// key_sides(), threads() and indices_of(position). Keys that no output needs are arbitrary.
template <int kBatch, class Shape, class Key, class Convert>
__device__ void fill_tile(const RankFilter& op, const Shape& shape, Place corner, int64_t offset,
                          Key* tile, Convert convert) {
  const WindowAxis(&axes)[kWindowAxes] = op.input.volumes.axes;
  const Sides sides = shape.key_sides();
  const TileRange layers = sides[0] == 1 ? TileRange() : TileRange(axes[0], corner.at[0], sides[0]);
  const TileRange rows(axes[1], corner.at[1], sides[1]);
  const TileRange columns(axes[2], corner.at[2], sides[2]);
  const int keys = sides[0] * sides[1] * sides[2];
#pragma unroll
  for (int i = 0; i < kWindowAxes; ++i) {
    offset -= axes[i].before * axes[i].stride;
    corner.at[i] -= axes[i].before;
  }
  const auto load = [&]<class Stride>(Stride, auto is_inside) {
#pragma unroll 1
    for (int first = threadIdx.x; first < keys; first += kBatch * shape.threads()) {
      Key bits[kBatch];
      with_width_for<Key>(op.codec.type(), [&]<class Bits>(Bits) {
        const Bits* origin = op.input.own<Bits>() + offset;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int position = first + i * shape.threads();
          const Sides at = shape.indices_of(position);
          const Stride within = at[0] * static_cast<Stride>(axes[0].stride) +
                                at[1] * static_cast<Stride>(axes[1].stride) +
                                at[2] * static_cast<Stride>(axes[2].stride);
          bits[i] = position < keys && is_inside(at) ? __ldg(origin + within) : 0;
        }
      });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int position = first + i * shape.threads();
        if (position < keys) tile[position] = convert(op.codec.key(bits[i]));
      }
    }
  };
  const int64_t span = (sides[0] - 1) * axes[0].stride + sides[1] * axes[1].stride;
  if (layers.count * rows.count * columns.count == keys && span <= INT32_MAX) {
    return load(0u, [](Sides) { return true; });
  }
  load(int64_t{},
       [&](Sides at) { return layers.has(at[0]) & rows.has(at[1]) & columns.has(at[2]); });
  __syncthreads();
  // The border: whole layers, whole rows of the other layers, and the ends of the other rows.
  const int in_layers = (layers.needed - layers.count) * rows.needed * columns.needed;
  const int in_rows = in_layers + layers.count * (rows.needed - rows.count) * columns.needed;
  const int in_all = in_rows + layers.count * rows.count * (columns.needed - columns.count);
#pragma unroll 1
  for (int i = threadIdx.x; i < in_all; i += shape.threads()) {
    const int outer = i < in_layers ? 0 : i < in_rows ? 1 : 2;
    unsigned rest = i - (outer == 0 ? 0 : outer == 1 ? in_layers : in_rows);
    const auto take = [&](const TileRange& range, int axis) {
      const unsigned count =
          axis < outer ? range.count : range.needed - (axis == outer) * range.count;
      const int index = axis == 0 ? rest : rest % count;
      if (axis > 0) rest /= count;
      return axis < outer ? range.first + index : axis == outer ? range.outside(index) : index;
    };
    const int column = take(columns, 2), row = take(rows, 1), layer = take(layers, 0);
    const Key bits = op.input.bits_anywhere(
        {corner.volume, {corner.at[0] + layer, corner.at[1] + row, corner.at[2] + column}});
    tile[(layer * sides[1] + row) * sides[2] + column] = convert(op.codec.key(bits));
  }
}

// fill_tile and a barrier. Returns whether any key is NaN.
template <int kBatch, class Shape, class Key, class Convert = std::identity>
__device__ bool load_tile(const RankFilter& op, const Shape& shape, Place corner, int64_t offset,
                          Key* tile, Convert convert = {}) {
  Key greatest = 0;
  fill_tile<kBatch>(op, shape, corner, offset, tile, [&](Key key) {
    greatest = max(greatest, key);
    return convert(key);
  });
  return __syncthreads_or(op.is_nan(greatest));
}

}  // namespace gpuops::cuda
