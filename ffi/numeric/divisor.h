#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "numeric/portable.h"

namespace gpuops {

// Divides non-negative indices by a fixed value. A GPU has no integer divider, so this multiplies
// by a rounded-up reciprocal, which is exact for every dividend that a signed Index holds.
template <class Index>
class BasicDivisor {
 public:
  BasicDivisor() = default;

  // Zero stands for the extent of an empty array, which has no index to divide.
  explicit BasicDivisor(Index value)
      : value_(std::max<Index>(value, 1)),
        shift_(static_cast<int>(std::bit_width(static_cast<Word>(value_ - 1)))),
        reciprocal_(ceil_div<Product>(Product{1} << (kDigits + shift_), value_)) {}

  GPUOPS_HOST_DEVICE Index value() const { return value_; }

  GPUOPS_HOST_DEVICE Index quotient(Index index) const {
#ifdef __CUDA_ARCH__
    const Word doubled = 2 * static_cast<Word>(index);
    if constexpr (sizeof(Index) == 8) {
      return __umul64hi(doubled, reciprocal_) >> shift_;
    } else {
      return __umulhi(doubled, reciprocal_) >> shift_;
    }
#else
    return static_cast<Index>((static_cast<Product>(index) * reciprocal_) >> (kDigits + shift_));
#endif
  }

  GPUOPS_HOST_DEVICE Index remainder(Index index) const { return index - quotient(index) * value_; }

 private:
  using Word = std::make_unsigned_t<Index>;
  using Product = std::conditional_t<sizeof(Index) == 8, __uint128_t, uint64_t>;
  static constexpr int kDigits = std::numeric_limits<Index>::digits;

  Index value_ = 1;
  int shift_ = 0;
  Word reciprocal_ = Word{1} << kDigits;
};

using Divisor = BasicDivisor<int64_t>;

}  // namespace gpuops
