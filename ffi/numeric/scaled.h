#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "numeric/portable.h"

namespace gpuops {

// value × 2^exponent, without ldexp's branches. It takes two steps, since the power may be out of
// range.
template <class Real>
GPUOPS_HOST_DEVICE Real scaled(Real value, int exponent) {
  using Limits = std::numeric_limits<Real>;
  using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  const auto power = [](int own) {
    return std::bit_cast<Real>(static_cast<Word>(own + Limits::max_exponent - 1)
                               << (Limits::digits - 1));
  };
  return value * power(exponent >> 1) * power(exponent - (exponent >> 1));
}

}  // namespace gpuops
