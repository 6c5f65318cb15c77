#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "numeric/ranks.h"
#include "ops/order/clip_parameters.h"
#include "solver/budget.h"
#include "solver/pass.h"
#include "solver/team.h"

namespace gpuops {

// One histogram of 8-bit integers serves every round of a clip. This has its running sums, in a
// Selection's table.
class ByteCounts {
 public:
  GPUOPS_HOST_DEVICE static bool suit(const ClipParameters& parameters, const Budget& budget) {
    return parameters.counts_bytes() && budget.counts() >= Counts::kFirst + kKeys &&
           budget.table >= kPowers * (kKeys + 1);
  }

  GPUOPS_HOST_DEVICE explicit ByteCounts(uint64_t* table) : table_(table) {}

  template <class Team>
  GPUOPS_KERNEL void fill(const Team& team, const Counts& counts) const {
    team.each(kPowers, [&](int power) {
      uint64_t sum = before(power, 0) = 0;
      for (int key = 0; key < kKeys; ++key) {
        sum += counts[Counts::kFirst + key] * (power == 0 ? 1 : power == 1 ? key : key * key);
        before(power, key + 1) = sum;
      }
    });
  }

  GPUOPS_HOST_DEVICE uint64_t key_of(int64_t rank) const {
    return partition_point(kKeys - 1, [&](int key) { return of(0, 0, key + 1) <= rank; });
  }

  GPUOPS_HOST_DEVICE Moments moments(const KeyCodec& codec, const Ordering& ordering) const {
    const auto low = static_cast<int>(std::min<uint64_t>(ordering.kept.low, kKeys));
    const int end = std::max(static_cast<int>(ordering.kept.high) + 1, low);
    // About a key, the sums are whole numbers.
    const double center = ordering.center - codec.value(0u);
    const auto origin = static_cast<int64_t>(std::rint(center));
    const int64_t count = of(0, low, end);
    const int64_t sum = of(1, low, end) - origin * count;
    const int64_t squares = of(2, low, end) - origin * (2 * sum + origin * count);
    const Sums sums{static_cast<double>(sum), static_cast<double>(squares)};
    return {of(0, 0, kKeys), of(0, 0, low), count,
            sums.shifted(static_cast<double>(origin) - center, static_cast<double>(count))};
  }

 private:
  static constexpr int kKeys = 256, kPowers = 3;

  // The sum of the elements before a key, each as its own key to this power.
  GPUOPS_HOST_DEVICE uint64_t& before(int power, int key) const {
    return table_[kPowers * key + power];
  }
  GPUOPS_HOST_DEVICE int64_t of(int power, int low, int end) const {
    return static_cast<int64_t>(before(power, end) - before(power, low));
  }

  uint64_t* table_;
};

}  // namespace gpuops
