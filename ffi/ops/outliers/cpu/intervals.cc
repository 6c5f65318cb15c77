#include "ops/outliers/cpu/intervals.h"

#include <algorithm>
#include <type_traits>

#include "numeric/interval.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {
namespace {

// So few intervals are found sooner one at a time.
constexpr int kFew = 4;

template <class Bits>
void fill(bool is_float, int count, Bits* __restrict low, Bits* __restrict high, auto interval_at) {
  for (int i = 0; i < count; ++i) {
    const Interval<Bits> keys = interval_at(i);
    low[i] = end_of(is_float, keys.low);
    high[i] = end_of(is_float, keys.high);
  }
}

// The same as `interval_around`, by arithmetic that saturates.
template <class Bits>
Interval<Bits> integers_around(Bits flip, Bits center, Bits radius) {
  const Bits key = center ^ flip;
  const Bits low = key - std::min(key, radius);
  const Bits high = key + std::min<Bits>(~key, radius);
  const bool is_negative = (radius & flip) != 0;
  return {is_negative ? Interval<Bits>::empty().low : low,
          is_negative ? Interval<Bits>::empty().high : high};
}

template <class Value, class Bits>
void find_in_batches(DType type, Values center, Values radius, bool flag_nan, int count, Bits* low,
                     Bits* high) {
  alignas(64) Value space[2][Values::kBatch];
  for (int done = 0; done < count; done += Values::kBatch) {
    const int size = std::min(Values::kBatch, count - done);
    vectorized([=, &space] {
      const Value* centers = center.from(done).as(size, space[0]);
      const Value* radii = radius.from(done).as(size, space[1]);
      if constexpr (std::is_integral_v<Value>) {
        const Bits flip = Format<Bits>(type).flip();
        fill(false, size, low + done, high + done,
             [=](int i) { return integers_around(flip, centers[i], radii[i]); });
      } else {
        with_format<Bits>(type, [&](Format<Bits> format) {
          fill(format.is_float(), size, low + done, high + done,
               [=](int i) { return interval_around(format, centers[i], radii[i], flag_nan); });
        });
      }
    });
  }
}

}  // namespace

template <class Bits>
void find_intervals(DType type, Values center, Values radius, bool flag_nan, int count, Bits* low,
                    Bits* high) {
  if (count >= kFew && has_bounds_of_own_type(type, center, radius)) {
    find_in_batches<Bits>(type, center, radius, flag_nan, count, low, high);
  } else if (count >= kFew && has_double_bounds(type, center, radius)) {
    find_in_batches<double>(type, center, radius, flag_nan, count, low, high);
  } else {
    fill(type.is_float(), count, low, high, [&](int i) {
      return interval_around(Format<Bits>(type), center[i], radius[i], flag_nan);
    });
  }
}

template void find_intervals(DType, Values, Values, bool, int, uint8_t*, uint8_t*);
template void find_intervals(DType, Values, Values, bool, int, uint16_t*, uint16_t*);
template void find_intervals(DType, Values, Values, bool, int, uint32_t*, uint32_t*);
template void find_intervals(DType, Values, Values, bool, int, uint64_t*, uint64_t*);

}  // namespace gpuops::cpu
