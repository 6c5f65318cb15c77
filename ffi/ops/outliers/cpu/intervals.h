#pragma once

#include "ops/outliers/cpu/values.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {

// The ends of such floats' intervals are floats, which take fewer instructions to compare than
// keys.
template <class Bits>
inline constexpr bool kHasNativeFloat = sizeof(Bits) >= 4;

template <class Bits>
Bits end_of(bool is_float, Bits key) {
  const Format<Bits> format({Kind::kFloat, sizeof(Bits)});
  return kHasNativeFloat<Bits> && is_float ? format.from_key(key) : key;
}

// Whether bounds computed in float64 are the right ones. Between large integers they are not.
inline bool has_double_bounds(DType type, Values center, Values radius) {
  return type.is_float() || (center.fit_double() && radius.fit_double());
}

// Then an interval or a test takes a few instructions, in the integers' own width.
inline bool has_bounds_of_own_type(DType type, Values center, Values radius) {
  return !type.is_float() && center.are_of(type) && radius.are_of(type);
}

// The ends of `count` intervals, for elements of this type.
template <class Bits>
void find_intervals(DType type, Values center, Values radius, bool flag_nan, int count, Bits* low,
                    Bits* high);

// One end of each, from its key.
template <class Bits>
void ends_of_keys(DType type, Values keys, int count, Bits* ends) {
  vectorized([=] {
    const Bits* own = keys.as(count, ends);
    for (int i = 0; i < count; ++i) ends[i] = end_of(type.is_float(), own[i]);
  });
}

}  // namespace gpuops::cpu
