#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "numeric/format.h"
#include "numeric/number.h"
#include "numeric/portable.h"

namespace gpuops {

// The keys that lie within a pair of bounds, both ends included. Rounding the bounds inward once
// turns the exact comparison of each element into a comparison of unsigned integers.
template <class Bits>
struct Interval {
  Bits low;
  Bits high;

  GPUOPS_HOST_DEVICE static Interval empty() { return {Format<Bits>::kAllBits, 0}; }
};

template <class Bits, class Real>
GPUOPS_HOST_DEVICE Interval<Bits> floats_between(Format<Bits> format, Real lower, Real upper) {
  return {format.ceil_key(lower), format.floor_key(upper)};
}

template <class Bits>
GPUOPS_HOST_DEVICE Interval<Bits> integers_between(Format<Bits> format, double lower,
                                                   double upper) {
  const auto half_range = static_cast<double>(Format<Bits>::kTopBit);
  const double first = format.is_signed() ? -half_range : 0;
  const double past_last = first + 2 * half_range;
  const double low = std::ceil(lower);
  const double high = std::floor(upper);
  const auto key = [format](double value) -> Bits {
    const auto size = static_cast<uint64_t>(std::fabs(value));
    return (value < 0 ? 0 - size : size) ^ format.flip();
  };
  if (low >= past_last || high < first) return Interval<Bits>::empty();
  // A NaN bound fails its comparison, which leaves that end open.
  return {low > first ? key(low) : Bits{0}, high < past_last ? key(high) : Format<Bits>::kAllBits};
}

template <class Bits>
GPUOPS_HOST_DEVICE Interval<Bits> integers_between(Format<Bits> format, WideInt lower,
                                                   WideInt upper) {
  constexpr uint64_t kLastKey = Format<Bits>::kAllBits;
  const WideInt low = lower + WideInt{0, format.flip()};
  const WideInt high = upper + WideInt{0, format.flip()};
  const auto past_last = [](WideInt key) {
    return key.high > 0 || (!key.high && key.low > kLastKey);
  };
  if (past_last(low) || high.high < 0) return Interval<Bits>::empty();
  return {static_cast<Bits>(low.high < 0 ? 0 : low.low),
          static_cast<Bits>(past_last(high) ? kLastKey : high.low)};
}

// The elements between two numbers of one dtype.
template <class Bits>
GPUOPS_HOST_DEVICE Interval<Bits> interval_between(Format<Bits> format, Number lower,
                                                   Number upper) {
  if (format.is_float()) return floats_between(format, lower.to_double(), upper.to_double());
  return lower.type.is_float() ? integers_between(format, lower.to_double(), upper.to_double())
                               : integers_between(format, lower.to_integer(), upper.to_integer());
}

// The elements within center ± radius. With `flag_nan`, nothing lies within a NaN bound.
template <class Bits>
GPUOPS_HOST_DEVICE Interval<Bits> interval_around(Format<Bits> format, double center, double radius,
                                                  bool flag_nan) {
  const double lower = center - radius;
  const double upper = center + radius;
  const Interval<Bits> keys = format.is_float() ? floats_between(format, lower, upper)
                                                : integers_between(format, lower, upper);
  return flag_nan & ((lower != lower) | (upper != upper)) ? Interval<Bits>::empty() : keys;
}

template <class Bits>
GPUOPS_HOST_DEVICE Interval<Bits> interval_around(Format<Bits> format, Number center, Number radius,
                                                  bool flag_nan) {
  if (!format.is_float() && !center.type.is_float() && !radius.type.is_float()) {
    const WideInt middle = center.to_integer();
    const WideInt reach = radius.to_integer();
    return integers_between(format, middle - reach, middle + reach);
  }
  return interval_around(format, center.to_double(), radius.to_double(), flag_nan);
}

template <class Float>
GPUOPS_HOST_DEVICE bool is_beyond(Float x, Float lower, Float upper, bool flag_nan) {
  return flag_nan ? !((x >= lower) & (x <= upper)) : (x < lower) | (x > upper);
}

// The definition itself, for bounds that serve one element only. It is exact if a double holds x
// and, where all three are integers, center or radius: any error is then far beyond x's range.
GPUOPS_HOST_DEVICE bool is_outside(double x, double center, double radius, bool flag_nan) {
  return is_beyond(x, center - radius, center + radius, flag_nan);
}

// Decides whether an element lies outside an interval.
template <class Bits>
struct OutsideTest {
  Format<Bits> format;
  // NaN keys lie outside every interval, so sparing them takes a test of its own.
  Bits largest_flagged_magnitude;

  GPUOPS_HOST_DEVICE OutsideTest(DType type, bool flag_nan)
      : format(type),
        largest_flagged_magnitude(format.is_float() && !flag_nan ? format.largest()
                                                                 : Format<Bits>::kLowBits) {}

  GPUOPS_HOST_DEVICE bool flags_nan() const {
    return largest_flagged_magnitude == Format<Bits>::kLowBits;
  }

  GPUOPS_HOST_DEVICE bool operator()(Bits element, Bits low, Bits high) const {
    const Bits key = format.to_key(element);
    const Bits magnitude = element & Format<Bits>::kLowBits;
    return ((key < low) | (key > high)) & (magnitude <= largest_flagged_magnitude);
  }
};

}  // namespace gpuops
