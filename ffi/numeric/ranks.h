#pragma once

#include <cstdint>

#include "numeric/bits.h"
#include "numeric/portable.h"

namespace gpuops {

// One rank, or two that are next to each other.
struct Ranks {
  int64_t first;
  int gap;

  GPUOPS_HOST_DEVICE static Ranks middle(int64_t below, int64_t count) {
    return {below + (count - 1) / 2, static_cast<int>(1 - count % 2)};
  }

  // The first for an even index, and the second for an odd one.
  GPUOPS_HOST_DEVICE int64_t operator[](int index) const { return first + (index & gap); }
};

// The first index in [0, count) that `is_before` rejects, or count. It must accept a prefix.
template <class Index, class IsBefore>
GPUOPS_HOST_DEVICE Index partition_point(Index count, IsBefore is_before) {
  Index first = 0;
  GPUOPS_ROLLED
  while (first < count) {
    const Index middle = first + (count - first) / 2;
    if (is_before(middle)) {
      first = middle + 1;
    } else {
      count = middle;
    }
  }
  return first;
}

// The same in [first, end), in a time that follows the answer's distance from a guess.
template <class IsBefore>
GPUOPS_HOST_DEVICE int partition_point_around(int guess, int first, int end, IsBefore is_before) {
  GPUOPS_ROLLED
  for (int step = 1; first < end; step *= 2) {
    const bool is_within = guess >= first && guess < end;
    const int probe = is_within ? guess : first + (end - first) / 2;
    const bool rises = is_before(probe);
    first = rises ? probe + 1 : first, end = rises ? end : probe;
    guess = !is_within ? end : rises ? probe + step : probe - step;
  }
  return first;
}

}  // namespace gpuops
