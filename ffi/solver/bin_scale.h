#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/key_codec.h"
#include "numeric/ranks.h"

namespace gpuops {

// Spreads a range of keys, where most are expected, over all bins but the first and the last. Those
// two take the rest.
//
// Half of a float's keys stand for tiny values, which data around zero seldom has. So that they
// take up no bins, they form a *gap* that counts as one key.
template <class Key>
class BinScale {
 public:
  BinScale() = default;

  GPUOPS_HOST_DEVICE BinScale(const KeyCodec& codec, Interval<Key> keys, int bins, bool may_skip)
      : last_bin_(bins - 1) {
    const auto minus_zero = static_cast<Key>(codec.last_key() / 2);
    if (may_skip && codec.type().is_float() && keys.low <= minus_zero + 1 &&
        keys.high >= minus_zero) {
      const Key largest = std::max(minus_zero - std::min(keys.low, minus_zero),
                                   keys.high - std::min<Key>(keys.high, minus_zero + 1));
      // The values in the gap are then about as many as those in another bin.
      const Key octaves = static_cast<Key>(bit_width(bins) - 2) << codec.type().mantissa_bits;
      const Key tiny = largest - std::min(largest, octaves);
      gap_ = {minus_zero - tiny, minus_zero + 1 + tiny};
      if (tiny == 0) gap_ = {0, 0};
    }
    const Key span = closed(keys.high) - closed(keys.low);
    shift_ = std::max(bit_width(span) - bit_width(bins), 0);
    while ((span >> shift_) + 4 > static_cast<Key>(bins)) ++shift_;
    first_ = std::max<Key>(closed(keys.low) >> shift_, 1) - 1;
  }

  GPUOPS_HOST_DEVICE int bin(Key key) const {
    return static_cast<int>(
        std::min<Key>(std::max<Key>(closed(key) >> shift_, first_) - first_, last_bin_));
  }

  // Those keys of a window that lie in some bins, of which the first must not be empty.
  GPUOPS_HOST_DEVICE Interval<Key> keys(int first, int last, Interval<Key> window) const {
    const Key gap = gap_.high - gap_.low;
    const auto start = [&](int own) {
      const Key key = (first_ + own) << shift_;
      return key <= gap_.low ? key : key + gap;
    };
    return {first <= bin(window.low) ? window.low : start(first),
            last >= bin(window.high) ? window.high : start(last + 1) - 1};
  }

 private:
  // As if the gap were closed.
  GPUOPS_HOST_DEVICE Key closed(Key key) const {
    return std::min(key, gap_.low) + std::max(key, gap_.high) - gap_.high;
  }

  Interval<Key> gap_ = {0, 0};
  Key first_ = 0;
  int shift_ = 0;
  int last_bin_ = 0;
};

}  // namespace gpuops
