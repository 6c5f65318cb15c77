#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

// Of some elements, less an ordering's center.
struct Sums {
  double sum;
  double squares;

  GPUOPS_HOST_DEVICE Sums operator+(const Sums& other) const {
    return {sum + other.sum, squares + other.squares};
  }

  // With so much added to each of their `count` terms.
  GPUOPS_HOST_DEVICE Sums shifted(double by, double count) const {
    const double moved = sum + count * by;
    return {moved, squares + by * (sum + moved)};
  }
};

// Describes the elements that an ordering keeps.
struct Moments {
  int64_t elements;  // Kept or not.
  int64_t below;     // Before the kept range.
  int64_t count;
  Sums sums;

  GPUOPS_HOST_DEVICE Moments operator+(const Moments& other) const {
    return {elements + other.elements, below + other.below, count + other.count, sums + other.sums};
  }
};

}  // namespace gpuops
