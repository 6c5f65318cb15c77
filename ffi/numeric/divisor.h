#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

// Divides non-negative 64-bit indices by a fixed value. A GPU has no integer divider, so there
// this multiplies by a rounded-up reciprocal, which is exact for dividends below 2^63.
class Divisor {
 public:
  Divisor() = default;

  // Zero stands for the extent of an empty array, which has no index to divide.
  explicit Divisor(int64_t value) : value_(std::max<int64_t>(value, 1)) {
#ifdef __SIZEOF_INT128__
    shift_ = static_cast<int>(std::bit_width(static_cast<uint64_t>(value_ - 1)));
    reciprocal_ = ceil_div<__uint128_t>(__uint128_t{1} << (63 + shift_), value_);
#endif
  }

  GPUOPS_HOST_DEVICE int64_t value() const { return value_; }

  GPUOPS_HOST_DEVICE int64_t quotient(int64_t index) const {
#ifdef __CUDA_ARCH__
    return __umul64hi(2 * static_cast<uint64_t>(index), reciprocal_) >> shift_;
#elif defined(__SIZEOF_INT128__)
    return static_cast<int64_t>((static_cast<__uint128_t>(index) * reciprocal_) >> (63 + shift_));
#else
    return index / value_;
#endif
  }

  GPUOPS_HOST_DEVICE int64_t remainder(int64_t index) const {
    return index - quotient(index) * value_;
  }

 private:
  int64_t value_ = 1;
  uint64_t reciprocal_ = uint64_t{1} << 63;
  int shift_ = 0;
};

}  // namespace gpuops
