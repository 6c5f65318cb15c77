// Weights become whole numbers of a small unit, whose sums are the same in any order.
#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/portable.h"
#include "numeric/ranks.h"
#include "numeric/weight.h"

namespace gpuops {

// A power of two, so small that a slice's weights add up to nearly 2^61 of it.
struct WeightUnit {
  int exponent;

  // Rounds up, so that no positive weight becomes zero. An invalid one does.
  GPUOPS_HOST_DEVICE uint64_t count(Weight weight) const {
    if (weight.is_zero() || !weight.is_valid()) return 0;
    const uint64_t mantissa = weight.mantissa();
    const int shift = weight.last_place() - exponent;
    return shift >= 0 ? mantissa << shift : ((mantissa - 1) >> std::min(-shift, 63)) + 1;
  }
};

// An upper bound on the sum of some weights, from their exponents alone. Those fall into *bands*,
// of which only the top two are summed. So bounds can be merged, with one result in any order.
struct WeightBound {
  static constexpr int kBandBits = 24;
  static constexpr int kBands = 2046 / kBandBits + 1;

  int band = 1;
  uint64_t of_band = 0;
  uint64_t of_band_before = 0;

  GPUOPS_HOST_DEVICE void add(Weight weight) {
    const auto biased = static_cast<uint32_t>(weight.biased_exponent());
    if (!weight.is_zero()) add(static_cast<int>(biased / kBandBits), 1u << biased % kBandBits);
  }

  GPUOPS_HOST_DEVICE void add(int to_band, uint64_t amount) {
    if (to_band > band) {
      of_band_before = to_band == band + 1 ? of_band : 0;
      of_band = 0;
      band = to_band;
    }
    of_band += to_band == band ? amount : 0;
    of_band_before += to_band == band - 1 ? amount : 0;
  }

  // `length` is at least the number of weights.
  GPUOPS_HOST_DEVICE WeightUnit unit(int64_t length) const {
    const uint64_t bound = of_band + ((of_band_before + length) >> kBandBits) + 1;
    return {bit_width(bound) + band * kBandBits - 1022 - 61};
  }
};

// Counted in units, the rank at which NumPy's float64 `cumulative / total` first reaches q.
inline GPUOPS_OUTLINED int64_t weighted_rank(double q, int64_t total) {
  // More than the rounding errors of a number below 2^62.
  constexpr int64_t kReach = 4096;
  const auto whole = static_cast<double>(total);
  const int64_t first = std::max<int64_t>(static_cast<int64_t>(q * whole) - kReach, 0);
  return first + partition_point(std::min(2 * kReach, total - 1 - first), [&](int64_t i) {
           return static_cast<double>(first + i + 1) / whole < q;
         });
}

}  // namespace gpuops
