// What a window makes of its sorted numbers.
#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/interpolate.h"
#include "numeric/ranks.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// A quantile, as in pandas.
struct WindowQuantile {
  enum class Method : uint8_t { kLinear, kLower, kHigher, kMidpoint, kNearest };
  static constexpr Choice<Method> kMethods[] = {{"linear", Method::kLinear},
                                                {"lower", Method::kLower},
                                                {"higher", Method::kHigher},
                                                {"midpoint", Method::kMidpoint},
                                                {"nearest", Method::kNearest}};

  // A part of the way from one rank to the next.
  struct Position {
    int rank;
    double weight;
  };

  double q;
  Method method;
  // A window with fewer numbers gives NaN.
  int64_t least_count;

  explicit WindowQuantile(const Attributes& parameters)
      : q(parameters.real("q")),
        method(parameters.choice("interpolation", kMethods)),
        least_count(std::max<int64_t>(parameters.integer("min_periods"), 1)) {
    require(q >= 0 && q <= 1, "the quantile is out of range");
  }

  GPUOPS_HOST_DEVICE Position among(int count) const {
    const double exact = q * (count - 1);
    const int rank = static_cast<int>(exact);
    const double rest = exact - rank;
    if (rest == 0 || method == Method::kLinear) return {rank, rest};
    if (method == Method::kMidpoint) return {rank, 0.5};
    const bool is_nearer = rest > 0.5 || (rest == 0.5 && rank % 2 == 1);
    return {rank + (method == Method::kHigher || (method == Method::kNearest && is_nearer)), 0};
  }
};

// A window's keys are looked up in three places, for each of which a caller may keep a cursor.
enum class Near : uint8_t { kMiddle, kLower, kUpper };

// The two numbers whose distances from the median are the middle ones. Of an odd count, they are
// one.
template <class Key>
struct Deviants {
  Key lower, upper;
  double median;

  // The nearer half of the numbers have consecutive ranks. This looks for the `first` of those,
  // from where that was in the last window.
  template <class KeyOf>
  GPUOPS_KERNEL Deviants(const KeyCodec& codec, int count, KeyOf key_of, int& first) {
    const int middle = (count - 1) / 2;
    lower = key_of(middle, Near::kMiddle);
    upper = count % 2 == 0 ? key_of(middle + 1, Near::kMiddle) : lower;
    median = interpolate(codec.value(lower), codec.value(upper), 0.5);
    const auto is_left_farther = [&](int left, int right) {
      lower = key_of(left, Near::kLower), upper = key_of(right, Near::kUpper);
      return median - codec.value(lower) > codec.value(upper) - median;
    };
    first = partition_point_around(first, 0, count - middle - 1,
                                   [&](int i) { return is_left_farther(i, i + middle + 1); });
    const Key farthest = is_left_farther(first, first + middle) ? lower : upper;
    upper = farthest;
    if (count % 2 == 0) {
      const int left = first - 1, right = first + middle + 1;
      const bool is_right_nearer = is_left_farther(std::max(left, 0), std::min(right, count - 1));
      upper = left < 0 || (right < count && is_right_nearer) ? upper : lower;
    }
    lower = farthest;
  }
};

}  // namespace gpuops
