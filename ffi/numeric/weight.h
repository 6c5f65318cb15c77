#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "numeric/format.h"
#include "numeric/portable.h"
#include "numeric/ranks.h"

namespace gpuops {

// A weight as the bits of a float64. Making and reading one takes no float64 arithmetic, which most
// GPUs do 32 or 64 times more slowly.
class Weight {
 public:
  Weight() = default;

  GPUOPS_HOST_DEVICE explicit Weight(double value) : bits_(std::bit_cast<uint64_t>(value)) {
    if (bits_ << 1 == 0) bits_ = 0;
  }

  GPUOPS_HOST_DEVICE explicit Weight(float value) {
    const auto bits = std::bit_cast<uint32_t>(value);
    const auto biased = static_cast<int>(bits >> 23);
    if (biased > 0 && biased < 255) {
      bits_ = (uint64_t{bits} << 29) + (uint64_t{1023 - 127} << 52);
    } else {
      bits_ = biased == 0 ? scaled(bits, -149) : bits << 1 == 0 ? 0 : kInvalid;
    }
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE Weight(Format<Bits> format, Bits bits) {
    if constexpr (sizeof(Bits) == 8) {
      *this = Weight(format.to_double(bits));
    } else if (sizeof(Bits) < 4 || format.is_float()) {
      *this = Weight(format.to_float(bits));
    } else {
      bits_ = (bits & format.flip()) != 0 ? kInvalid : scaled(bits, 0);
    }
  }

  GPUOPS_HOST_DEVICE bool is_zero() const { return bits_ == 0; }
  // Whether it is finite and not negative.
  GPUOPS_HOST_DEVICE bool is_valid() const { return bits_ < kInvalid; }
  GPUOPS_HOST_DEVICE int biased_exponent() const { return static_cast<int>(bits_ >> 52); }

  // A valid weight is this times 2^last_place().
  GPUOPS_HOST_DEVICE uint64_t mantissa() const {
    return bits_ % kHiddenBit + (biased_exponent() == 0 ? 0 : kHiddenBit);
  }
  GPUOPS_HOST_DEVICE int last_place() const { return std::max(biased_exponent(), 1) - 1075; }

  double value() const { return std::bit_cast<double>(bits_); }

 private:
  static constexpr uint64_t kHiddenBit = uint64_t{1} << 52;
  static constexpr uint64_t kInvalid = uint64_t{2047} << 52;

  // Of whole * 2^exponent. The leading bit carries into the exponent's field.
  GPUOPS_HOST_DEVICE static uint64_t scaled(uint64_t whole, int exponent) {
    const int width = bit_width(whole);
    return whole == 0 ? 0 : (whole << (53 - width)) + (exponent + width + 1021) * kHiddenBit;
  }

  uint64_t bits_;
};

}  // namespace gpuops
