// A block loads the keys that a rectangle of outputs needs, which is its *tile*.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>

#include "ops/filter/rank_filter.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The tiles of interleaved planes are neighbours, so that they meet in the cache.
class TileGrid {
 public:
  // Of a tile's outputs.
  int height;
  int width;

  TileGrid(const Planes& planes, int height, int width)
      : height(height),
        width(width),
        interleaved_(planes.columns.stride),
        across_(ceil_div<int64_t>(planes.columns.length, width)),
        down_(ceil_div<int64_t>(planes.rows.length, height)),
        count_(planes.count * across_.value() * down_.value()) {}

  GPUOPS_HOST_DEVICE int64_t count() const { return count_; }

  // Of the first output.
  __device__ Place corner(int64_t tile) const {
    const int64_t inner = interleaved_.peel(tile);
    const int64_t column = across_.peel(tile) * width;
    const int64_t row = down_.peel(tile) * height;
    return {tile * interleaved_.value() + inner, row, column};
  }

 private:
  Divisor interleaved_;
  Divisor across_;
  Divisor down_;
  int64_t count_;
};

// Some of a tile's rows, or of its columns, counted from its first key.
struct TileRange {
  // Those that an output within the plane needs.
  int needed;
  // Those of them that lie in the device's own part.
  int first;
  int count;

  __device__ TileRange(const WindowAxis& axis, int64_t corner, int keys)
      : needed(std::min<int64_t>(keys, axis.length - corner + axis.size - 1)),
        first(std::max<int64_t>(axis.before() - corner, 0)),
        count(std::clamp<int64_t>(axis.valid_length() + axis.before() - corner, first, needed) -
              first) {}

  __device__ bool has(int index) const { return static_cast<unsigned>(index - first) < count; }
  // The i-th of those that are needed from elsewhere.
  __device__ int outside(int i) const { return i < first ? i : i + count; }
};

// Fills a tile with `convert(key)`, with kBatch loads in flight in each thread. A Shape has
// rows(), pitch(), threads(), and row_of(index). Keys that no output needs are arbitrary.
template <int kBatch, class Shape, class Key, class Convert>
__device__ void fill_tile(const RankFilter& op, const Shape& shape, Place corner, int64_t offset,
                          Key* tile, Convert convert) {
  const Planes& planes = op.input.planes;
  const TileRange rows(planes.rows, corner.row, shape.rows());
  const TileRange columns(planes.columns, corner.column, shape.pitch());
  const int keys = shape.rows() * shape.pitch();
  offset -=
      planes.rows.before() * planes.rows.stride + planes.columns.before() * planes.columns.stride;
  const auto load = [&](auto is_inside, auto offset_of) {
#pragma unroll 1
    for (int first = threadIdx.x; first < keys; first += kBatch * shape.threads()) {
      Key bits[kBatch];
      with_width_for<Key>(op.codec.type(), [&]<class Bits>(Bits) {
        const Bits* origin = op.input.own<Bits>() + offset;
#pragma unroll
        for (int i = 0; i < kBatch; ++i) {
          const int index = first + i * shape.threads();
          const int row = shape.row_of(index);
          const int column = index - row * shape.pitch();
          bits[i] = is_inside(index, row, column) ? __ldg(origin + offset_of(row, column)) : 0;
        }
      });
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        const int index = first + i * shape.threads();
        if (index < keys) tile[index] = convert(op.codec.key(bits[i]));
      }
    }
  };
  if (rows.count * columns.count == keys && planes.rows.stride * shape.rows() <= INT32_MAX) {
    const auto down = static_cast<unsigned>(planes.rows.stride);
    const auto across = static_cast<unsigned>(planes.columns.stride);
    return load([&](int index, int, int) { return index < keys; },
                [&](int row, int column) { return row * down + column * across; });
  }
  load([&](int, int row, int column) { return rows.has(row) & columns.has(column); },
       [&](int row, int column) {
         return row * planes.rows.stride + column * planes.columns.stride;
       });
  __syncthreads();
  // The border: whole rows, and then the ends of the other rows.
  const int in_rows = (rows.needed - rows.count) * columns.needed;
  const int ends = columns.needed - columns.count;
#pragma unroll 1
  for (int i = threadIdx.x; i < in_rows + rows.count * ends; i += shape.threads()) {
    const bool is_end = i >= in_rows;
    const unsigned own = is_end ? i - in_rows : i;
    const unsigned length = is_end ? ends : columns.needed;
    const int row = is_end ? rows.first + own / length : rows.outside(own / length);
    const int column = is_end ? columns.outside(own % length) : own % length;
    const Key bits = op.input.bits_anywhere({corner.plane, corner.row - planes.rows.before() + row,
                                             corner.column - planes.columns.before() + column});
    tile[row * shape.pitch() + column] = convert(op.codec.key(bits));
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
