// A block loads the keys that a rectangle of outputs needs, which is its *tile*.
#pragma once

#include <cstdint>

#include "ops/filter/rank_filter.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// Calls `body(Bits{})` for the one width of element, out of those that Key serves.
template <class Key, class Body>
__device__ __forceinline__ void with_element_width(const RankFilter& op, Body body) {
  with_width(op.codec.type(), [&]<class Bits>(Bits) {
    if constexpr ((sizeof(Bits) == 8) == (sizeof(Key) == 8)) body(Bits{});
  });
}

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

// Reads a tile by rows and columns that count from its first key.
class TileReader {
 public:
  __device__ TileReader(const RankFilter& op, Place corner)
      : input_(op.input),
        first_{corner.plane, corner.row - input_.planes.rows.before(),
               corner.column - input_.planes.columns.before()},
        offset_(input_.planes.offset(corner) -
                input_.planes.rows.before() * input_.planes.rows.stride -
                input_.planes.columns.before() * input_.planes.columns.stride) {}

  // Whether the device's own part has that many rows and columns of it.
  __device__ bool is_inside(int rows, int columns) const {
    return input_.planes.rows.holds(first_.row, first_.row + rows - 1) &&
           input_.planes.columns.holds(first_.column, first_.column + columns - 1);
  }

  // Offsets from here follow the planes' strides.
  template <class Bits>
  __device__ const Bits* origin() const {
    return input_.own<Bits>() + offset_;
  }

  __device__ int64_t offset(int row, int column) const {
    return row * input_.planes.rows.stride + column * input_.planes.columns.stride;
  }

  template <class Key>
  __device__ Key anywhere(int row, int column) const {
    const Place place{first_.plane, first_.row + row, first_.column + column};
    if (input_.planes.rows.holds(place.row, place.row) &&
        input_.planes.columns.holds(place.column, place.column)) {
      return Number::at(input_.array.own, input_.array.type, offset_ + offset(row, column)).bits;
    }
    return input_.bits_anywhere(place);
  }

 private:
  const FilterInput& input_;
  Place first_;
  int64_t offset_;
};

// Writes an output of a tile, unless it lies beyond the plane.
template <class Key>
__device__ void write_output(const RankFilter& op, Place corner, int64_t corner_offset, int row,
                             int column, Key key) {
  const Planes& planes = op.input.planes;
  if (corner.row + row < planes.rows.length && corner.column + column < planes.columns.length) {
    op.write(corner_offset + row * planes.rows.stride + column * planes.columns.stride, key);
  }
}

}  // namespace gpuops::cuda
