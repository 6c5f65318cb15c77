#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "numeric/key_codec.h"

namespace gpuops {

// Which elements a pass over a slice is about, and what it orders them by.
struct Ordering {
  // Doubles that are not negative sort as their bits do, so those are the keys of deviations.
  static constexpr uint64_t kLargestDeviation = std::bit_cast<uint64_t>(kInfinity);

  // If not set, the order is that of all the elements' own keys.
  bool by_deviation;
  KeyRange kept;
  double center;
  // Smaller deviations count as this one.
  uint64_t least_deviation = 0;

  GPUOPS_HOST_DEVICE static Ordering by_value() { return {false, {}, 0}; }

  template <class Key>
  GPUOPS_HOST_DEVICE bool keeps(Key key) const {
    return is_within(key, kept);
  }

  GPUOPS_HOST_DEVICE uint64_t deviation_at(double value) const {
    const auto deviation = std::bit_cast<uint64_t>(std::fabs(value - center));
    return deviation > least_deviation ? deviation : least_deviation;
  }

  // What is not kept sorts last.
  template <class Key>
  GPUOPS_HOST_DEVICE uint64_t deviation_of(Key key, double value) const {
    const uint64_t deviation = deviation_at(value);
    return keeps(key) ? deviation : ~uint64_t{0};
  }
  GPUOPS_HOST_DEVICE uint64_t deviation(const KeyCodec& codec, uint64_t key) const {
    return deviation_of(key, codec.value(key));
  }
};

}  // namespace gpuops
