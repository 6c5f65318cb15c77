// How the CPU's threads share a loop. A *tile* is consecutive elements: some whole trailing
// dimensions, and a part of the one before. So a broadcast array lies alike in all tiles, and what
// depends on that is worked out once (expansion.h, fold.h).
#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "numeric/indexer.h"
#include "numeric/shape.h"
#include "runtime/backends.h"
#include "runtime/call.h"

namespace gpuops::cpu {

struct Tile {
  int64_t index;
  int64_t start;  // In the flat loop.
  int size;
};

class Tiling {
 public:
  static constexpr int kLargest = 4096;

  // So that a few arrays of a tile's size stay in the first-level cache.
  static int64_t size_for(int64_t bytes) {
    return std::min<int64_t>(kLargest, int64_t{2} * kLargest / bytes);
  }

  // Tiles that meet the same elements of the `kept` buffers follow each other, and make up a
  // *strip*. With no such buffer, the order is the flat loop's.
  Tiling(ShapeView loop, int64_t largest, std::span<const Buffer* const> kept = {});

  // Of a full tile, with the loop's rank. Others are shorter in their outermost dimension.
  ShapeView shape() const { return shape_; }
  int size() const { return static_cast<int>(product(shape_)); }
  int64_t count() const { return product(counts_); }
  // The tiles in a strip.
  int64_t depth() const { return depth_; }

  Tile operator[](int64_t index) const {
    const int64_t start = starts_.offset(index);
    return {index, start,
            static_cast<int>(std::min(size_, slab_.value() - slab_.remainder(start)))};
  }

  // The index of the tile with this element, if the order is the flat loop's.
  int64_t index_at(int64_t element) const {
    return slab_.quotient(element) * ceil_div(slab_.value(), size_) +
           slab_.remainder(element) / size_;
  }

  // Maps a tile's index to the offset of its first element, in an array with these strides.
  Indexer origins(ShapeView strides) const;

  // How many tiles a task takes, to have at least about so many elements. They have fewer than
  // 2^32, and are whole strips unless those are few.
  int64_t grain(const ThreadPool& pool, int64_t elements) const;

 private:
  Shape shape_;
  int64_t size_;
  // The elements of the dimensions that a tile has any length in.
  Divisor slab_;
  // The loop's dimensions from the slowest to the fastest, and how many tiles lie along each.
  std::vector<size_t> order_;
  Shape counts_;
  int64_t depth_ = 1;
  Indexer starts_{{}, {}};
};

}  // namespace gpuops::cpu
