#pragma once

#include "numeric/portable.h"

namespace gpuops {

// Sums over the elements that an ordering keeps, less its center. Counts are exact up to 2^53.
struct Moments {
  static constexpr int kWords = 4;

  double below;  // The number of elements before the kept range.
  double count;
  double sum;
  double squares;

  GPUOPS_HOST_DEVICE Moments operator+(const Moments& other) const {
    return {below + other.below, count + other.count, sum + other.sum, squares + other.squares};
  }
};

}  // namespace gpuops
