#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/divisor.h"

namespace gpuops::cuda {

// Gives each block whole slices of (outer, length, inner): some panels, or some columns of one. Its
// threads read and write them in the order of memory, whichever thread then works on which.
class SliceTiles {
 public:
  // An element of a tile.
  struct Place {
    int slice;
    int index;
    int64_t offset;
    bool exists;
  };

  struct Tile {
    const SliceTiles& all;
    int64_t start;
    int rows, columns;

    __device__ int size() const { return rows * all.width_.value(); }

    __device__ Place operator[](int number) const {
      const int row = all.width_.quotient(number);
      const int column = number - row * all.width_.value();
      const int panel = all.length_.quotient(row);
      return {panel * all.width_.value() + column, row - panel * all.length_.value(),
              start + row * all.inner_ + column, row < rows && column < columns};
    }
  };

  // A tile has at most `most` slices. If it cuts a panel, it has a multiple of `together` if it
  // can.
  SliceTiles(int64_t outer, int length, int64_t inner, int most, int together)
      : outer_(outer),
        inner_(inner),
        length_(length),
        width_(static_cast<int>(inner <= most      ? inner
                                : most >= together ? most - most % together
                                                   : most)),
        panels_(static_cast<int>(std::clamp<int64_t>(most / inner, 1, outer))),
        across_(ceil_div<int64_t>(inner, width_.value())) {}

  int64_t count() const { return ceil_div<int64_t>(outer_, panels_) * across_.value(); }
  GPUOPS_HOST_DEVICE int slices() const { return panels_ * width_.value(); }

  __device__ Tile operator[](int64_t index) const {
    const int64_t column = across_.peel(index) * width_.value();
    const int64_t panel = index * panels_;
    return {*this, panel * length_.value() * inner_ + column,
            static_cast<int>(min(outer_ - panel, int64_t{panels_})) * length_.value(),
            static_cast<int>(min(inner_ - column, int64_t{width_.value()}))};
  }

 private:
  int64_t outer_, inner_;
  NarrowDivisor length_, width_;
  int panels_;
  Divisor across_;
};

}  // namespace gpuops::cuda
