#pragma once

#include <cmath>

#include "numeric/key_codec.h"
#include "numeric/portable.h"

namespace gpuops {

// The standard deviation of a normal distribution, in median absolute deviations.
inline constexpr double kMadToStd = 1.482602218505602;

GPUOPS_HOST_DEVICE bool is_finite(double value) { return std::fabs(value) < kInfinity; }

// The point `weight` of the way from a to b, where a <= b and 0 <= weight < 1.
GPUOPS_HOST_DEVICE double interpolate(double a, double b, double weight) {
  if (weight == 0 || a == b) return a;
  if (weight == 0.5 && is_finite(a + b)) return (a + b) / 2;
  const double step = b - a;
  // This form cannot overflow, and an infinite end gives its limit.
  if (!is_finite(step)) return a * (1 - weight) + b * weight;
  return weight < 0.5 ? a + step * weight : b - step * (1 - weight);
}

}  // namespace gpuops
