#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "numeric/dtype.h"
#include "numeric/portable.h"

namespace gpuops {

// Gives meaning to the raw bits of an element, so that kernels need one instance per width.
//
// A *key* is an unsigned integer that sorts as the element does. Float keys run
// -NaN, -inf, ..., -0, +0, ..., +inf, +NaN, and negating a float complements its key.
template <class Bits>
class Format {
 public:
  static constexpr int kBits = 8 * sizeof(Bits);
  static constexpr Bits kTopBit = Bits{1} << (kBits - 1);
  static constexpr Bits kLowBits = kTopBit - 1;
  static constexpr Bits kAllBits = kTopBit | kLowBits;

  GPUOPS_HOST_DEVICE explicit Format(DType type) : type_(type) {}

  GPUOPS_HOST_DEVICE bool is_float() const { return type_.is_float(); }
  GPUOPS_HOST_DEVICE bool is_signed() const { return type_.kind != Kind::kUnsigned; }

  // A key is the element with these bits flipped: the first always, the second if it is negative.
  GPUOPS_HOST_DEVICE Bits flip() const { return is_signed() ? kTopBit : 0; }
  GPUOPS_HOST_DEVICE Bits negative_flip() const { return is_float() ? kLowBits : 0; }

  GPUOPS_HOST_DEVICE Bits to_key(Bits bits) const {
    return bits ^ flip() ^ (spread_top_bit(bits) & negative_flip());
  }

  GPUOPS_HOST_DEVICE Bits from_key(Bits key) const {
    return key ^ flip() ^ (~spread_top_bit(key) & negative_flip());
  }

  // Exact, except that 64-bit integers round to nearest.
  GPUOPS_HOST_DEVICE double to_double(Bits bits) const {
    if (is_float()) return float_value(bits);
    return is_signed() ? static_cast<double>(static_cast<Signed>(bits)) : static_cast<double>(bits);
  }

  // The same for up to 32 bits, where it is the integers of 32 bits that round.
  GPUOPS_HOST_DEVICE float to_float(Bits bits) const {
    if (is_float()) return float_value<float>(bits);
    return is_signed() ? static_cast<float>(static_cast<Signed>(bits)) : static_cast<float>(bits);
  }

  // The rest is for floats only.

  // The largest magnitude that is not NaN: infinity, or 448 in float8_e4m3fn, which has none.
  GPUOPS_HOST_DEVICE Bits largest() const {
    return has_infinity() ? kTopBit - (Bits{1} << mantissa_bits()) : kLowBits - 1;
  }

  template <class Real = double>
  GPUOPS_HOST_DEVICE Real float_value(Bits bits) const {
    static_assert(sizeof(Real) >= sizeof(Bits));
    if constexpr (sizeof(Bits) == 8) {
      return std::bit_cast<double>(bits);
    } else if constexpr (sizeof(Bits) == 4) {
      return std::bit_cast<float>(bits);
    } else {
      // Where the exponents are equally wide, the shift alone will do.
      if (sizeof(Real) == 4 && exponent_bias() == kBias<Real>) return shifted<Real>(bits);
#ifdef __CUDA_ARCH__
      if constexpr (sizeof(Real) == 4 && sizeof(Bits) == 2) {
        float value;
        asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
        return value;
      }
#endif
      return narrow_value<Real>(bits);
    }
  }

  // The same for 8 and 16 bits, with no branch.
  template <class Real>
  GPUOPS_HOST_DEVICE Real narrow_value(Bits bits) const {
    const Bits magnitude = bits & kLowBits;
    const auto special =
        static_cast<Real>(magnitude == largest() ? Limits::infinity() : Limits::quiet_NaN());
    const Real finite = widen<Real>(magnitude);
    const Real size = magnitude < first_special() ? finite : special;
    return bits & kTopBit ? -size : size;
  }

  // The float nearest to `value`, ties to even.
  GPUOPS_HOST_DEVICE Bits nearest(double value) const {
    if constexpr (sizeof(Bits) == 8) {
      return std::bit_cast<Bits>(value);
    } else if constexpr (sizeof(Bits) == 4) {
      return std::bit_cast<Bits>(static_cast<float>(value));
    } else {
      const double size = std::fabs(value);
      const Bits below = neighbor(size);
      const double halfway = (widen(below) + widen(below + 1)) / 2;
      const bool up = (below != first_special()) & ((size > halfway) | ((size == halfway) & below));
      const Bits sign = (std::bit_cast<uint64_t>(value) >> (64 - kBits)) & kTopBit;
      return value != value ? kLowBits : sign | (below + up);
    }
  }

  // The smallest key whose float is not less than `value`. NaN counts as -inf.
  template <class Real>
  GPUOPS_HOST_DEVICE Bits ceil_key(Real value) const {
    const Real size = value != value ? std::numeric_limits<Real>::infinity() : std::fabs(value);
    const Bits near = neighbor(size);
    const Real near_size = float_value<Real>(near);
    return value > 0 ? kTopBit + near + (near_size < size) : kLowBits - near + (near_size > size);
  }

  // The largest key whose float is not greater than `value`. NaN counts as +inf.
  template <class Real>
  GPUOPS_HOST_DEVICE Bits floor_key(Real value) const {
    return ~ceil_key(-value);
  }

  GPUOPS_HOST_DEVICE int mantissa_bits() const {
    return sizeof(Bits) == 8 ? 52 : sizeof(Bits) == 4 ? 23 : type_.mantissa_bits;
  }

 private:
  using Signed = std::make_signed_t<Bits>;
  using Limits = std::numeric_limits<double>;
  template <class Real>
  using WordOf = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  template <class Real>
  static constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;
  template <class Real>
  static constexpr uint64_t kBias = std::numeric_limits<Real>::max_exponent - 1;

  GPUOPS_HOST_DEVICE static Bits spread_top_bit(Bits bits) {
    return static_cast<Signed>(bits) >> (kBits - 1);
  }

  GPUOPS_HOST_DEVICE bool has_infinity() const {
    return sizeof(Bits) > 1 || type_.mantissa_bits != kFloat8E4M3.mantissa_bits;
  }

  // The smallest magnitude that is not finite.
  GPUOPS_HOST_DEVICE Bits first_special() const { return largest() + !has_infinity(); }

  GPUOPS_HOST_DEVICE uint64_t exponent_bias() const { return (kLowBits >> mantissa_bits()) / 2; }

  // Shifted into place, a narrow float is a wide one that is off by a fixed power of two. That
  // holds for subnormals too, so converting either way takes a shift and a multiplication.
  template <class Real>
  GPUOPS_HOST_DEVICE Real shifted(Bits bits) const {
    return std::bit_cast<Real>(WordOf<Real>{bits} << (kMantissaBits<Real> - mantissa_bits()));
  }

  template <class Real = double>
  GPUOPS_HOST_DEVICE Real widen(Bits magnitude) const {
    const auto exponent = static_cast<WordOf<Real>>(2 * kBias<Real> - exponent_bias());
    return shifted<Real>(magnitude) * std::bit_cast<Real>(exponent << kMantissaBits<Real>);
  }

  // One of the two floats next to a non-negative `size`, or that very float if there is one.
  template <class Real>
  GPUOPS_HOST_DEVICE Bits neighbor(Real size) const {
    using Word = WordOf<Real>;
    if constexpr (sizeof(Bits) == sizeof(Real)) {
      return std::bit_cast<Bits>(size);
    } else if constexpr (sizeof(Bits) == 4) {
      return nearest(size);
    } else {
      const auto bias = static_cast<Word>(exponent_bias());
      const Real scaled = size * std::bit_cast<Real>(bias << kMantissaBits<Real>);
      const Word magnitude = std::bit_cast<Word>(scaled) >> (kMantissaBits<Real> - mantissa_bits());
      return std::min<Word>(magnitude, largest());
    }
  }

  DType type_;
};

// Calls `body(format)` in a branch that tells the compiler what it can about the dtype. A loop in
// `body` then has only the instructions for that one.
template <class Bits, class Body>
GPUOPS_KERNEL void with_format(DType type, Body body) {
  const auto as = [&](Kind kind, uint8_t mantissa_bits) {
    body(Format<Bits>({kind, sizeof(Bits), mantissa_bits}));
  };
  if (!type.is_float()) return as(type.kind == Kind::kSigned ? Kind::kSigned : Kind::kUnsigned, 0);
  if constexpr (sizeof(Bits) == 2) {
    type.mantissa_bits == kBFloat16.mantissa_bits ? as(Kind::kFloat, kBFloat16.mantissa_bits)
                                                  : as(Kind::kFloat, kFloat16.mantissa_bits);
  } else {
    as(Kind::kFloat, type.mantissa_bits);
  }
}

}  // namespace gpuops
