#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "numeric/format.h"
#include "numeric/interval.h"
#include "numeric/portable.h"

namespace gpuops {

using KeyRange = Interval<uint64_t>;

inline constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Calls `body(Key{})` with the integer that holds the keys of `type`. Narrow ones are widened, so
// that the kernels of order statistics need two instances, not four.
template <class Body>
auto with_key_type(DType type, Body body) {
  return type.bytes == 8 ? body(uint64_t{}) : body(uint32_t{});
}

// with_width, for a type that has this Key. Every branch calls `body`, or the compiler would keep
// the former contents of what that sets.
template <class Key, class Body>
GPUOPS_KERNEL void with_width_for(DType type, Body body) {
  if (sizeof(Key) == 8 || type.bytes == 4) return body(Key{});
  if constexpr (sizeof(Key) == 4) type.bytes == 2 ? body(uint16_t{}) : body(uint8_t{});
}

GPUOPS_HOST_DEVICE bool is_empty(KeyRange keys) { return keys.low > keys.high; }

template <class Key>
GPUOPS_HOST_DEVICE bool is_within(Key key, KeyRange keys) {
  return (key >= static_cast<Key>(keys.low)) & (key <= static_cast<Key>(keys.high));
}

template <class Key>
GPUOPS_HOST_DEVICE Interval<Key> common(Interval<Key> a, Interval<Key> b) {
  return {std::max(a.low, b.low), std::min(a.high, b.high)};
}

GPUOPS_HOST_DEVICE bool contains(KeyRange outer, KeyRange inner) {
  return outer.low <= inner.low && inner.high <= outer.high;
}

// Converts between the elements of one dtype, their keys and their values. Every NaN gets the last
// key, and so sorts after all numbers.
class KeyCodec {
 public:
  explicit KeyCodec(DType type, bool absolute = false)
      : type_(type),
        is_absolute_(absolute && type.kind != Kind::kUnsigned),
        last_key_(~uint64_t{0} >> (64 - 8 * type.bytes)) {
    // Only the unsigned type holds the magnitude of the most negative integer.
    if (absolute && !type.is_float()) type_.kind = Kind::kUnsigned;
    with_width(type, [&]<class Bits>(Bits) {
      const Format<Bits> format(type);
      const uint64_t largest = format.is_float() ? format.largest() : Format<Bits>::kLowBits;
      largest_number_ = largest << (type.bytes < 4 ? 32 - 8 * type.bytes : 0);
    });
    if (type.is_float() && type.bytes < 4) narrow_values_ = NarrowValues(*this);
    if (type_.kind == Kind::kSigned) zero_ = std::ldexp(1.0, 8 * type.bytes - 1);
  }

  // Of the values.
  GPUOPS_HOST_DEVICE DType type() const { return type_; }
  GPUOPS_HOST_DEVICE bool is_float32() const { return type_.bytes == 4 && type_.is_float(); }
  GPUOPS_HOST_DEVICE uint64_t last_key() const { return last_key_; }
  // The largest magnitude that is not NaN, for a type of up to 32 bits.
  GPUOPS_HOST_DEVICE uint32_t largest_magnitude() const {
    return static_cast<uint32_t>(largest_number_) >> (32 - 8 * type_.bytes);
  }
  // All keys but NaN's.
  GPUOPS_HOST_DEVICE KeyRange numbers() const { return {0, last_key_ - type_.is_float()}; }

  // An element whose key no other exceeds.
  GPUOPS_HOST_DEVICE uint64_t last_bits() const {
    return is_absolute_ && !type_.is_float() ? last_key_ / 2 + 1 : bits(last_key_);
  }

  // Whether an element must pass through `magnitude` before `key`.
  GPUOPS_HOST_DEVICE bool is_absolute() const { return is_absolute_; }

  template <class Key>
  GPUOPS_HOST_DEVICE Key magnitude(Key bits) const {
    const auto all = static_cast<Key>(last_key_);
    if (type_.is_float()) return bits & all / 2;
    return std::min<Key>(bits, (0 - bits) & all);
  }

  template <class Key>
  GPUOPS_HOST_DEVICE Key key(Key bits) const {
    const int unused = sizeof(Key) == 8 ? 0 : 32 - 8 * type_.bytes;
    const Key raised = bits << unused;
    const bool is_nan = (raised & Format<Key>::kLowBits) > static_cast<Key>(largest_number_);
    return is_nan ? static_cast<Key>(last_key_) : Format<Key>(type_).to_key(raised) >> unused;
  }

  GPUOPS_HOST_DEVICE uint64_t bits(uint64_t key) const {
    return with_width(type_, [&]<class Bits>(Bits) -> uint64_t {
      return Format<Bits>(type_).from_key(static_cast<Bits>(key));
    });
  }

  // Calls `body(value)`, where `value(key)` is a double. A loop in `body` branches only once.
  template <class Key, class Body>
  GPUOPS_HOST_DEVICE auto with_values(Body body) const {
    if constexpr (sizeof(Key) == 8) {
      if (type_.is_float()) return body([](Key key) { return value_as<Key>(kFloat64, key); });
      return body([type = type_](Key key) { return value_as<Key>(type, key); });
    } else {
      if (is_float32()) return body([](Key key) { return value_as<Key>(kFloat32, key); });
      if (type_ == DType{kBFloat16})
        return body([](Key key) -> double {
          return std::bit_cast<float>((key ^ (key >> 15 != 0 ? 0x8000 : 0xffff)) << 16);
        });
      if (type_.is_float()) return body(narrow_values_);
      return body([zero = zero_](Key key) { return key - zero; });
    }
  }

  GPUOPS_HOST_DEVICE double value(uint32_t key) const {
    return with_values<uint32_t>([=](auto value_of) { return value_of(key); });
  }
  // Keys of any dtype may come in 64 bits.
  GPUOPS_HOST_DEVICE double value(uint64_t key) const {
    return is_float32() ? value_as<uint32_t>(kFloat32, key) : any_value(type_, key);
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE static double value_as(DType type, uint64_t key) {
    const Format<Bits> format(type);
    return format.to_double(format.from_key(static_cast<Bits>(key)));
  }

  // The keys whose value lies within the bounds. A NaN bound leaves its end open.
  GPUOPS_HOST_DEVICE KeyRange between(double lower, double upper) const {
    if (!is_float32()) return any_between(type_, lower, upper);
    const auto keys = floats_between(Format<uint32_t>(kFloat32), lower, upper);
    return {keys.low, keys.high};
  }

 private:
  // Format::float_value for 8 and 16 bits alike, so that a kernel needs one loop for both.
  class NarrowValues {
   public:
    NarrowValues() = default;
    explicit NarrowValues(const KeyCodec& codec)
        : low_bits_(static_cast<uint32_t>(codec.last_key_ / 2)),
          largest_(codec.largest_magnitude()),
          shift_(20 - codec.type_.mantissa_bits),
          top_(codec.type_ == DType{kFloat8E4M3} ? 448 : kInfinity),
          scale_(std::bit_cast<double>(uint64_t{2046 - (low_bits_ >> (21 - shift_))} << 52)) {}

    GPUOPS_HOST_DEVICE double operator()(uint32_t key) const {
      const bool is_negative = key <= low_bits_;
      const uint32_t magnitude = (is_negative ? ~key : key) & low_bits_;
      const double finite = std::bit_cast<double>(uint64_t{magnitude << shift_} << 32) * scale_;
      const double size = magnitude < largest_ ? finite : magnitude == largest_ ? top_ : kNaN;
      return is_negative ? -size : size;
    }

   private:
    uint32_t low_bits_;
    uint32_t largest_;
    int shift_;
    double top_;
    double scale_;
  };

  GPUOPS_OUTLINED static double any_value(DType type, uint64_t key) {
    return with_width(type, [&]<class Bits>(Bits) { return value_as<Bits>(type, key); });
  }

  GPUOPS_OUTLINED static KeyRange any_between(DType type, double lower, double upper) {
    if (!type.fits_double()) return rounded_between(type, lower, upper);
    return with_width(type, [&]<class Bits>(Bits) -> KeyRange {
      const Format<Bits> format(type);
      const auto keys = format.is_float() ? floats_between(format, lower, upper)
                                          : integers_between(format, lower, upper);
      return {keys.low, keys.high};
    });
  }

  // Many 64-bit integers share one value, so this bisects.
  GPUOPS_HOST_DEVICE static KeyRange rounded_between(DType type, double lower, double upper) {
    KeyRange keys = KeyRange::empty();
    if (value_as<uint64_t>(type, keys.low) < lower || value_as<uint64_t>(type, 0) > upper) {
      return keys;
    }
    GPUOPS_ROLLED
    for (uint64_t bit = uint64_t{1} << 63; bit != 0; bit /= 2) {
      if (!(value_as<uint64_t>(type, keys.low - bit) < lower)) keys.low -= bit;
      if (!(value_as<uint64_t>(type, keys.high + bit) > upper)) keys.high += bit;
    }
    return keys;
  }

  DType type_;
  bool is_absolute_;
  uint64_t last_key_;
  // The largest magnitude that is not NaN, raised to the top of a key's type.
  uint64_t largest_number_ = 0;
  NarrowValues narrow_values_ = {};
  double zero_ = 0;  // An integer's key for 0.
};

}  // namespace gpuops
