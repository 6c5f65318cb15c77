// What lies beyond an array's edge, for the filters and for sampling.
#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/portable.h"
#include "runtime/call.h"

namespace gpuops {

enum class Mode : uint8_t { kConstant, kNearest, kWrap, kMirror, kReflect };

inline constexpr Choice<Mode> kModes[] = {{"constant", Mode::kConstant},
                                          {"nearest", Mode::kNearest},
                                          {"wrap", Mode::kWrap},
                                          {"mirror", Mode::kMirror},
                                          {"reflect", Mode::kReflect}};

// Stands for the index of the constant mode's fill value.
inline constexpr int kBeyond = -1;

GPUOPS_HOST_DEVICE bool repeats(Mode mode) {
  return mode != Mode::kConstant && mode != Mode::kNearest;
}

// Of a mode that repeats.
template <class Index>
GPUOPS_HOST_DEVICE Index period_of(Index length, Mode mode) {
  if (mode == Mode::kWrap) return length;
  return mode == Mode::kMirror ? std::max<Index>(2 * length - 2, 1) : 2 * length;
}

// The element that any index names, or kBeyond.
template <class Index>
GPUOPS_HOST_DEVICE Index fold(Index index, Index length, Mode mode) {
  if (index >= 0 && index < length) return index;
  if (mode == Mode::kConstant) return kBeyond;
  if (mode == Mode::kNearest) return index < 0 ? 0 : length - 1;
  const Index period = period_of(length, mode);
  // A GPU divides slowly, and most indices lie within a period.
  if (index < -period || index >= period) index %= period;
  if (index < 0) index += period;
  return index < length ? index : period - index - (mode == Mode::kReflect);
}

// How many of the indices from `first` to `last` fold to `element`.
GPUOPS_HOST_DEVICE int64_t count_folding_to(int64_t element, int64_t first, int64_t last,
                                            int64_t length, Mode mode) {
  if (!repeats(mode)) {
    const bool extends = mode == Mode::kNearest;
    const int64_t low = extends && element == 0 ? first : std::max(first, element);
    const int64_t high = extends && element == length - 1 ? last : std::min(last, element);
    return std::max<int64_t>(high - low + 1, 0);
  }
  const int64_t period = period_of(length, mode);
  const auto congruent = [&](int64_t index) {
    const int64_t earliest = first + fold(index - first, period, Mode::kWrap);
    return earliest > last ? 0 : last - earliest < period ? 1 : 1 + (last - earliest) / period;
  };
  const int64_t reflection = period - element - (mode == Mode::kReflect);
  const bool is_twice = mode != Mode::kWrap && reflection >= length && reflection < period;
  return congruent(element) + (is_twice ? congruent(reflection) : 0);
}

}  // namespace gpuops
