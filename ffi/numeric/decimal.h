#pragma once

#include <cmath>

#include "numeric/portable.h"

namespace gpuops {

// The decimal of up to six significant digits that rounds to `value`, or else `value` itself. No
// two such decimals share a float32, so this undoes the rounding of a number like 0.9 by `jit`.
inline GPUOPS_OUTLINED double as_decimal(float value) {
  // A double holds the powers of ten up to this exactly, so the quotient below is rounded once.
  constexpr double kLargestScale = 1e22;
  const double exact = value;
  double scale = 1;
  GPUOPS_ROLLED
  while (std::fabs(exact) * scale < 1e5 && scale < kLargestScale) scale *= 10;
  const double decimal = std::rint(exact * scale) / scale;
  return std::fabs(exact) < 1e6 && static_cast<float>(decimal) == value ? decimal : exact;
}

}  // namespace gpuops
