// NumPy's ways to place a quantile among the sorted elements, with its float64 arithmetic.
#pragma once

#include <cmath>
#include <cstdint>

#include "numeric/portable.h"
#include "runtime/call.h"

namespace gpuops {

enum class Method : uint8_t {
  kLinear,
  kLower,
  kHigher,
  kMidpoint,
  kNearest,
  kInvertedCdf,
  kAveragedInvertedCdf,
  kClosestObservation,
  kInterpolatedInvertedCdf,
  kHazen,
  kWeibull,
  kMedianUnbiased,
  kNormalUnbiased,
  // Not NumPy's: q is a count from one end, at which NaN is the largest element.
  kKthSmallest,
  kKthLargest
};

inline constexpr Choice<Method> kMethods[] = {
    {"linear", Method::kLinear},
    {"lower", Method::kLower},
    {"higher", Method::kHigher},
    {"midpoint", Method::kMidpoint},
    {"nearest", Method::kNearest},
    {"inverted_cdf", Method::kInvertedCdf},
    {"averaged_inverted_cdf", Method::kAveragedInvertedCdf},
    {"closest_observation", Method::kClosestObservation},
    {"interpolated_inverted_cdf", Method::kInterpolatedInvertedCdf},
    {"hazen", Method::kHazen},
    {"weibull", Method::kWeibull},
    {"median_unbiased", Method::kMedianUnbiased},
    {"normal_unbiased", Method::kNormalUnbiased},
    {"kth_smallest", Method::kKthSmallest},
    {"kth_largest", Method::kKthLargest}};

constexpr bool is_kth(Method method) { return method >= Method::kKthSmallest; }

// Whether the quantile is always one of the elements.
constexpr bool is_discrete(Method method) {
  return method == Method::kLower || method == Method::kHigher || method == Method::kNearest ||
         method == Method::kInvertedCdf || method == Method::kClosestObservation || is_kth(method);
}

// A fractional rank, which may lie beyond the ends, and its derivative in q.
struct Position {
  double rank;
  double slope = 0;
};

// Out of line, since the default method should not pay for the others.
inline GPUOPS_OUTLINED Position other_position(Method method, double q, double n) {
  const double linear = q * (n - 1);
  const double inverted = q * n - 1;
  // The plotting positions of Hyndman and Fan (1996).
  const auto plotted = [=](double alpha, double beta) {
    return Position{n * q + (alpha + q * (1 - alpha - beta)) - 1, n + (1 - alpha - beta)};
  };
  switch (method) {
    case Method::kLinear:
      return {linear, n - 1};
    case Method::kLower:
      return {std::floor(linear)};
    case Method::kHigher:
      return {std::ceil(linear)};
    case Method::kMidpoint:
      return {(std::floor(linear) + std::ceil(linear)) / 2};
    case Method::kNearest:
      return {std::rint(linear)};
    case Method::kInvertedCdf:
      return {std::ceil(inverted)};
    case Method::kAveragedInvertedCdf:
      return {(std::ceil(inverted) + std::floor(inverted) + 1) / 2};
    case Method::kClosestObservation: {
      const double shifted = inverted - 0.5;
      const double whole = std::floor(shifted);
      return {shifted == whole && std::floor(whole / 2) != whole / 2 ? whole : whole + 1};
    }
    case Method::kInterpolatedInvertedCdf:
      return plotted(0, 1);
    case Method::kHazen:
      return plotted(0.5, 0.5);
    case Method::kWeibull:
      return plotted(0, 0);
    case Method::kMedianUnbiased:
      return plotted(1 / 3.0, 1 / 3.0);
    default:
      break;
  }
  return plotted(3 / 8.0, 3 / 8.0);
}

GPUOPS_HOST_DEVICE Position position(Method method, double q, double n) {
  return method == Method::kLinear ? Position{q * (n - 1), n - 1} : other_position(method, q, n);
}

}  // namespace gpuops
