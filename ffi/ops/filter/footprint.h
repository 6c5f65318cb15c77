// A window is a box of *cells*, of which its footprint makes some *taps*.
#pragma once

#include <array>
#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

inline constexpr int kWindowAxes = 3;
inline constexpr int kLargestWindow = 1 << 15;

// A number for each of the layers, the rows and the columns.
using Sides = std::array<int, kWindowAxes>;

// Taps that follow each other along an axis, as positions in a tile. When the window moves on, the
// first leaves it and `end` enters.
struct TapLine {
  int first;
  int end;
};

struct Footprint {
  Sides sizes = {1, 1, 1};
  int taps = 1;
  // A flag for each cell, in the host's memory as a digit and in the device's as a bool. A box has
  // neither.
  const char* digits = nullptr;
  const uint8_t* flags = nullptr;

  GPUOPS_HOST_DEVICE int cells() const { return sizes[0] * sizes[1] * sizes[2]; }
  GPUOPS_HOST_DEVICE bool is_box() const { return digits == nullptr; }

  GPUOPS_HOST_DEVICE bool has(int cell) const {
#ifdef __CUDA_ARCH__
    return is_box() || flags[cell] != 0;
#else
    return is_box() || digits[cell] == '1';
#endif
  }

  // In a tile whose axes have these steps.
  GPUOPS_HOST_DEVICE int position(int cell, Sides steps) const {
    const int line = cell / sizes[2];
    return line / sizes[1] * steps[0] + line % sizes[1] * steps[1] + cell % sizes[2] * steps[2];
  }

  // The number of taps in the line that starts at a cell, or 0 if none does.
  GPUOPS_HOST_DEVICE int line_length(int cell, int axis) const {
    const int step = axis == 2 ? 1 : axis == 1 ? sizes[2] : sizes[1] * sizes[2];
    const int size = axis == 2 ? sizes[2] : axis == 1 ? sizes[1] : sizes[0];
    const int index = cell / step % size;
    if (index > 0 && has(cell - step)) return 0;
    int length = 0;
    while (index + length < size && has(cell + length * step)) ++length;
    return length;
  }

  int line_count(int axis) const {
    if (is_box()) return taps / sizes[axis];
    int count = 0;
    for (int cell = 0; cell < cells(); ++cell) count += line_length(cell, axis) > 0;
    return count;
  }
};

}  // namespace gpuops
