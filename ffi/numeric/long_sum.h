#pragma once

#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

// A whole number of up to kWords * 64 bits, so that a sum of floats loses nothing.
template <int kWords>
class LongSum {
 public:
  // The sum must stay in range.
  GPUOPS_HOST_DEVICE void add(__uint128_t amount, int shift) { change(amount, shift, 1); }
  GPUOPS_HOST_DEVICE void subtract(__uint128_t amount, int shift) { change(amount, shift, -1); }

  GPUOPS_HOST_DEVICE void multiply(uint64_t factor) {
    __uint128_t carry = 0;
    GPUOPS_ROLLED
    for (uint64_t& word : words_) {
      carry += __uint128_t{word} * factor;
      word = static_cast<uint64_t>(carry), carry >>= 64;
    }
  }

  // In units of 2^shift, rounded up. It stops at 2^127.
  GPUOPS_HOST_DEVICE __uint128_t in_units(int shift) const {
    const int first = shift / 64, bit = shift % 64;
    uint64_t below = at(first) % (uint64_t{1} << bit), above = at(first + 2) >> bit;
    GPUOPS_ROLLED
    for (int i = 0; i < kWords; ++i) {
      below |= i < first ? words_[i] : 0;
      above |= i > first + 2 ? words_[i] : 0;
    }
    const __uint128_t units =
        (__uint128_t{at(first + 2)} << 64 | at(first + 1)) << (64 - bit) | at(first) >> bit;
    return above != 0 || units >> 127 != 0 ? __uint128_t{1} << 127 : units + (below != 0);
  }

 private:
  GPUOPS_HOST_DEVICE uint64_t at(int index) const { return index < kWords ? words_[index] : 0; }

  GPUOPS_HOST_DEVICE void change(__uint128_t amount, int shift, int sign) {
    __int128_t carry = 0;
    uint64_t part = static_cast<uint64_t>(amount) << shift % 64;
    amount >>= 64 - shift % 64;
    GPUOPS_ROLLED
    for (int i = shift / 64; i < kWords && (part != 0 || amount != 0 || carry != 0); ++i) {
      carry += words_[i] + sign * __int128_t{part};
      words_[i] = static_cast<uint64_t>(carry), carry >>= 64;
      part = static_cast<uint64_t>(amount), amount >>= 64;
    }
  }

  uint64_t words_[kWords] = {};
};

}  // namespace gpuops
