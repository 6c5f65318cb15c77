#pragma once

#include <bit>
#include <cmath>
#include <cstdint>

#include "ops/order/key_codec.h"

namespace gpuops {

// Which elements a pass over a slice is about, and what it orders them by.
struct Ordering {
  // If not set, the order is that of all the elements' own keys.
  bool by_deviation;
  KeyRange kept;
  double center;

  GPUOPS_HOST_DEVICE static Ordering by_value() { return {false, {}, 0}; }

  GPUOPS_HOST_DEVICE uint64_t last_key(const KeyCodec& codec) const {
    return by_deviation ? ~uint64_t{0} : codec.last_key();
  }

  template <class Key>
  GPUOPS_HOST_DEVICE bool keeps(Key key) const {
    return (key >= static_cast<Key>(kept.low)) & (key <= static_cast<Key>(kept.high));
  }

  // Doubles that are not negative sort as their bits do. What is not kept sorts last.
  template <class Key>
  GPUOPS_HOST_DEVICE uint64_t deviation_of(Key key, double value) const {
    return keeps(key) ? std::bit_cast<uint64_t>(std::fabs(value - center)) : ~uint64_t{0};
  }
  GPUOPS_HOST_DEVICE uint64_t deviation(const KeyCodec& codec, uint64_t key) const {
    return deviation_of(key, codec.value(key));
  }
};

}  // namespace gpuops
