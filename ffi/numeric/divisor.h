#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

// Divides non-negative indices by a fixed value. A GPU has no integer divider, so this multiplies
// by a rounded-up reciprocal, which is exact for every dividend that a signed Index holds.
// NVRTC compiles it too, so it does without the standard library.
template <class Index, class Word, class Product>
class BasicDivisor {
 public:
  BasicDivisor() = default;

  // Zero stands for the extent of an empty array, which has no index to divide.
  explicit BasicDivisor(Index value) : value_(value > 1 ? value : 1) {
    while (static_cast<Word>(value_ - 1) >> shift_ != 0) ++shift_;
    reciprocal_ = ceil_div<Product>(Product{1} << (kDigits + shift_), value_);
  }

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

  // For a value and an index that both have 31 bits.
  GPUOPS_HOST_DEVICE uint32_t narrow_quotient(uint32_t index) const {
    const auto reciprocal = static_cast<uint32_t>((reciprocal_ - 1) >> (kDigits - 31)) + 1;
    const uint32_t doubled = 2 * index;
    return static_cast<uint32_t>(uint64_t{doubled} * reciprocal >> 32) >> shift_;
  }

  // Returns the remainder, and leaves the quotient in `index`.
  GPUOPS_HOST_DEVICE Index peel(Index& index) const {
    if (value_ == 1) return 0;
    const Index whole = index;
    index = quotient(whole);
    return whole - index * value_;
  }

 private:
  static constexpr int kDigits = 8 * sizeof(Index) - 1;

  Index value_ = 1;
  int shift_ = 0;
  Word reciprocal_ = Word{1} << kDigits;
};

using Divisor = BasicDivisor<int64_t, uint64_t, __uint128_t>;
using NarrowDivisor = BasicDivisor<int32_t, uint32_t, uint64_t>;

}  // namespace gpuops
