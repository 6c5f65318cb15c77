// Which pixels of a stack of images are neighbours. A *word* has a bit for each of 32 pixels of the
// flat array, whichever rows they lie in, so no shape wastes any.
#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/bits.h"
#include "numeric/divisor.h"
#include "runtime/call.h"

namespace gpuops::label {

inline constexpr int kWordBits = 32;

// One of an image's axes.
struct Axis {
  int64_t stride = 1;
  Divisor period;

  // The pixels of a word at the axis's first index, and those at its last.
  GPUOPS_HOST_DEVICE void find_edges(int64_t first_pixel, uint32_t* edges) const {
    const auto before = [](int64_t bit) {
      return low_bits(static_cast<int>(std::clamp<int64_t>(bit, 0, int{kWordBits})));
    };
    edges[0] = edges[1] = 0;
    GPUOPS_ROLLED
    for (int64_t start = -period.remainder(first_pixel); start < kWordBits;) {
      edges[0] |= before(start + stride) & ~before(start);
      start += period.value();
      edges[1] |= before(start) & ~before(start - stride);
    }
  }
};

// From a pixel to a neighbour in an earlier row.
struct Link {
  int64_t distance;
  // A bit for each of the axes' edges that it would cross.
  int crossings;
  // If the row's straight link comes first and joins what lies side by side, this one's step to the
  // left (-1) or the right (1) of it. Otherwise 0.
  int slant;
};

struct Neighbors {
  static constexpr int kMostAxes = 3;

  // From the last to the first.
  Axis axes[kMostAxes];
  int rank;
  // Whether a pixel is joined to the next in its row.
  bool joins_rows = false;
  int link_count = 0;
  Link links[12] = {};

  // `structure` has a flag for each of the 3^rank steps, in row-major order.
  Neighbors(ShapeView extents, ShapeView structure);
};

}  // namespace gpuops::label
