#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "numeric/key_codec.h"
#include "numeric/ranks.h"
#include "solver/ordering.h"

namespace gpuops {

// Gives the bits of the double |value - center| for elements of up to 32 bits, in integer
// arithmetic. The center is the mean of two finite ones, so the result is never subnormal.
class NarrowDeviations {
 public:
  GPUOPS_HOST_DEVICE NarrowDeviations(DType type, double center)
      : type_(type), center_(unpacked<52, 1023>(std::bit_cast<uint64_t>(center))) {}

  GPUOPS_KERNEL uint64_t operator()(uint32_t key) const {
    Number value{};
    if (type_.is_float()) {
      uint32_t bits = 0;
      with_width_for<uint32_t>(type_, [&]<class Bits>(Bits) {
        const Format<Bits> format(type_);
        bits = std::bit_cast<uint32_t>(format.to_float(format.from_key(static_cast<Bits>(key))));
      });
      if (bits << 1 >= 0xff000000) return Ordering::kLargestDeviation;
      value = unpacked<23, 127>(bits);
    } else {
      const uint32_t zero = type_.kind == Kind::kSigned ? 1u << (8 * type_.bytes - 1) : 0;
      value = normalized(key < zero, key < zero ? zero - key : key - zero, 0);
    }
    const bool is_larger = value.exponent != center_.exponent ? value.exponent > center_.exponent
                                                              : value.digits > center_.digits;
    return distance(is_larger ? value : center_, is_larger ? center_ : value);
  }

 private:
  // digits * 2^exponent. Unless it is 0, the digits have 63 bits.
  struct Number {
    bool is_negative;
    int exponent;
    uint64_t digits;
  };

  GPUOPS_HOST_DEVICE static Number normalized(bool is_negative, uint64_t digits, int exponent) {
    const int shift = 63 - bit_width(digits);
    return {is_negative, digits == 0 ? INT16_MIN : exponent - shift, digits << shift};
  }

  template <int kMantissaBits, int kBias, class Bits>
  GPUOPS_HOST_DEVICE static Number unpacked(Bits bits) {
    const Bits magnitude = bits & Format<Bits>::kLowBits;
    const int exponent = std::max(static_cast<int>(magnitude >> kMantissaBits), 1);
    return normalized(magnitude != bits,
                      magnitude - (static_cast<Bits>(exponent - 1) << kMantissaBits),
                      exponent - kBias - kMantissaBits);
  }

  GPUOPS_HOST_DEVICE static uint64_t distance(Number large, Number small) {
    const int shift = std::min(large.exponent - small.exponent, 63);
    // The last bit stands for all that are shifted out.
    const uint64_t kept = small.digits >> shift;
    const uint64_t aligned = kept | (kept << shift != small.digits);
    const uint64_t digits =
        large.is_negative == small.is_negative ? large.digits - aligned : large.digits + aligned;
    if (digits == 0) return 0;
    const int width = bit_width(digits);
    const uint64_t raised = digits << (64 - width);
    const uint64_t mantissa = raised >> 11;
    const bool rounds_up = (raised & 0x7ff) + (mantissa & 1) > 0x400;
    // The mantissa's leading bit adds 1 to the exponent.
    return (static_cast<uint64_t>(large.exponent + width + 1021) << 52) + mantissa + rounds_up;
  }

  DType type_;
  Number center_;
};

}  // namespace gpuops
