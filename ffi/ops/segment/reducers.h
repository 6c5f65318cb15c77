// What each reduction makes of an element. All of them add or maximise unsigned integers, so the
// order of the elements cannot matter.
//
// A reducer `decode`s elements into Words, and `fold`s each into a Total of *cells*, which start as
// zeros. Totals combine cell by cell. `finish` gives the bits of the result.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "numeric/key_codec.h"
#include "numeric/ranks.h"
#include "numeric/scaled.h"

namespace gpuops::segment {

template <class CellType, int kCount, bool kIsSum>
struct Total {
  using Cell = CellType;
  static constexpr int kCells = kCount;
  static constexpr bool kAdds = kIsSum;

  Cell cells[kCount];

  GPUOPS_HOST_DEVICE void combine(const Total& other) {
    GPUOPS_UNROLLED
    for (int i = 0; i < kCount; ++i) {
      const Cell own = cells[i], theirs = other.cells[i];
      cells[i] = kAdds ? own + theirs : own < theirs ? theirs : own;
    }
  }
};

template <int kCount, class Word, class Change>
GPUOPS_KERNEL void change_each(Word (&words)[kCount], Change change) {
  GPUOPS_UNROLLED
  for (Word& word : words) word = change(word);
}

// A minimum or a maximum, as the greatest key. NaN wins either.
template <class Key>
struct Extreme {
  using Word = Key;
  using Total = segment::Total<Key, 1, false>;
  static constexpr bool kIsScaled = false;

  KeyCodec codec;
  bool is_least;

  template <int kCount>
  GPUOPS_KERNEL void decode(Word (&words)[kCount]) const {
    change_each(words, [&](Word bits) { return mirrored(codec.key(bits)); });
  }

  GPUOPS_HOST_DEVICE static void fold(Total& total, Word key, Word) { total.combine({key}); }

  GPUOPS_KERNEL uint64_t finish(const Total& total, Word, uint32_t) const {
    if (total.cells[0] != 0 || !codec.type().is_float())
      return codec.bits(mirrored(total.cells[0]));
    return with_width(codec.type(), [&]<class Bits>(Bits) -> uint64_t {
      return Format<Bits>(codec.type()).nearest(is_least ? kInfinity : -kInfinity);
    });
  }

 private:
  GPUOPS_HOST_DEVICE Key mirrored(Key key) const {
    const auto last = static_cast<Key>(codec.last_key());
    return is_least && !(codec.type().is_float() && key == last) ? last - key : key;
  }
};

// A sum of integers, which wraps.
template <class Bits>
struct WholeSum {
  using Word = Bits;
  using Total = segment::Total<uint64_t, 1, true>;
  static constexpr bool kIsScaled = false;

  // The element's sign bit, if it has one.
  Word sign;

  explicit WholeSum(DType type)
      : sign(type.kind == Kind::kSigned ? Word{1} << (8 * type.bytes - 1) : 0) {}

  template <int kCount>
  GPUOPS_KERNEL void decode(Word (&)[kCount]) const {}

  GPUOPS_HOST_DEVICE void fold(Total& total, Word bits, Word) const {
    total.cells[0] += uint64_t{bits ^ sign} - sign;
  }

  GPUOPS_KERNEL static uint64_t finish(const Total& total, Word, uint32_t) {
    return total.cells[0];
  }
};

template <class Word>
using RealOf = std::conditional_t<sizeof(Word) == 8, double, float>;

// Floats of any width, as the bits of a Real.
template <class Real>
struct Reals {
  using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
  static constexpr int kMantissaBits = std::numeric_limits<Real>::digits - 1;
  static constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr Word kInfinite = Word{2 * kBias + 1} << kMantissaBits;

  DType type;

  template <int kCount>
  GPUOPS_KERNEL void decode(Word (&words)[kCount]) const {
    if constexpr (sizeof(Real) == 4) {
      if (type.bytes == 4) return;
      if (type == DType{kBFloat16}) return change_each(words, [](Word bits) { return bits << 16; });
      const auto widen = [&]<class Bits>(Format<Bits> format) {
        change_each(words, [&](Word bits) {
          return std::bit_cast<Word>(format.template narrow_value<float>(static_cast<Bits>(bits)));
        });
      };
      type.bytes == 2 ? widen(Format<uint16_t>(kFloat16)) : widen(Format<uint8_t>(type));
    }
  }
};

// A segment's *scale* is the greatest power of two in its elements, or infinity, or NaN.
template <class Real>
struct Scale : Reals<Real> {
  using typename Reals<Real>::Word;
  using Total = segment::Total<Word, 1, false>;
  static constexpr bool kIsScaled = false;

  GPUOPS_HOST_DEVICE static Word of(Word magnitude) {
    return magnitude > Reals<Real>::kInfinite ? magnitude : magnitude & Reals<Real>::kInfinite;
  }

  template <int kCount>
  GPUOPS_KERNEL void decode(Word (&words)[kCount]) const {
    Reals<Real>::decode(words);
    change_each(words, [](Word bits) { return of(bits & Format<Word>::kLowBits); });
  }

  GPUOPS_HOST_DEVICE static void fold(Total& total, Word scale, Word) { total.combine({scale}); }
};

// A sum of floats, in fixed point. Each element is cut into digits of 31 bits, from its segment's
// scale down, and each digit has a cell that 2^32 of them cannot overflow. What lies below the last
// digit is dropped: under 2^-61 of the scale, or 2^-92 in float64.
template <class Real>
struct FloatSum : Reals<Real> {
  using typename Reals<Real>::Word;
  using Reals<Real>::kBias, Reals<Real>::kMantissaBits, Reals<Real>::kInfinite;
  using Total = segment::Total<uint64_t, sizeof(Real) == 8 ? 3 : 2, true>;
  static constexpr bool kIsScaled = true;

  static constexpr int kDigitBits = 31;

  DType result_type;

  // Biased. Below this least one, the factor would overflow, and the digits hold everything anyway.
  GPUOPS_HOST_DEVICE static int exponent_of(Word scale) {
    return std::max(static_cast<int>(scale >> kMantissaBits), kDigitBits - 1);
  }

  // Beside an infinity or NaN, the first two cells count the infinities of each sign instead.
  GPUOPS_HOST_DEVICE static void fold(Total& total, Word bits, Word scale) {
    Digits digits = digits_of(scale < kInfinite ? bits : 0, scale);
    digits[0] = bits == kInfinite ? 1 : digits[0];
    digits[1] = bits == (kInfinite | Format<Word>::kTopBit) ? 1 : digits[1];
    add(total, digits);
  }

  GPUOPS_HOST_DEVICE static void add_digits(Total& total, Word bits, Word scale) {
    add(total, digits_of(bits, scale));
  }

  GPUOPS_KERNEL uint64_t finish(const Total& total, Word scale, uint32_t divisor) const {
    if (scale >= kInfinite) {
      const bool is_nan = scale > kInfinite || (total.cells[0] != 0 && total.cells[1] != 0);
      if (is_nan) return ~uint64_t{0} >> (65 - 8 * result_type.bytes);
      return nearest(total.cells[0] != 0 ? kInfinity : -kInfinity);
    }
    auto [whole, exponent] = leading_bits(total);
    exponent += exponent_of(scale) - kBias + 1 - kDigitBits;
    if (divisor <= 1 && result_type.bytes == sizeof(Real)) {
      return std::bit_cast<Word>(scaled(static_cast<Real>(whole), exponent));
    }
    // So that a double holds it.
    const int dropped = sizeof(Real) == 8 ? 0 : bit_width((whole < 0 ? ~whole : whole) >> 52);
    const auto value = static_cast<double>(shortened(whole, dropped));
    return nearest(scaled(divisor > 1 ? value / divisor : value, exponent + dropped));
  }

 private:
  using Digits = std::array<int32_t, Total::kCells>;

  GPUOPS_HOST_DEVICE static Digits digits_of(Word bits, Word scale) {
    const auto factor = static_cast<Word>(2 * kBias + kDigitBits - 1 - exponent_of(scale));
    Real rest = std::bit_cast<Real>(bits) * std::bit_cast<Real>(factor << kMantissaBits);
    Digits digits;
    GPUOPS_UNROLLED
    for (int32_t& digit : digits) {
      digit = static_cast<int32_t>(rest);
      rest = (rest - static_cast<Real>(digit)) * static_cast<Real>(int64_t{1} << kDigitBits);
    }
    return digits;
  }

  GPUOPS_HOST_DEVICE static void add(Total& total, Digits digits) {
    GPUOPS_UNROLLED
    for (int i = 0; i < Total::kCells; ++i) total.cells[i] += static_cast<int64_t>(digits[i]);
  }

  // The last bit that is kept stands for all below it, so that only the result is rounded.
  template <class Whole>
  GPUOPS_HOST_DEVICE static int64_t shortened(Whole whole, int dropped) {
    const bool is_exact = (static_cast<uint64_t>(whole) & ((uint64_t{1} << dropped) - 1)) == 0;
    return static_cast<int64_t>(whole >> dropped) | !is_exact;
  }

  // The sum is whole × 2^exponent, in units of the first digit.
  struct Leading {
    int64_t whole;
    int exponent;
  };

  GPUOPS_HOST_DEVICE static Leading leading_bits(const Total& total) {
    if constexpr (Total::kCells == 2) {
      const auto upper = static_cast<int64_t>(total.cells[0]) +
                         (static_cast<int64_t>(total.cells[1]) >> kDigitBits);
      const auto lower = static_cast<int64_t>(total.cells[1] % (uint64_t{1} << kDigitBits));
      if (upper >> 32 != upper >> 63) return {upper | (lower != 0), 0};
      return {(upper << kDigitBits) + lower, -kDigitBits};
    } else {
      __int128_t sum = 0;
      GPUOPS_UNROLLED
      for (const uint64_t cell : total.cells)
        sum = (sum << kDigitBits) + static_cast<int64_t>(cell);
      const int dropped = bit_width(static_cast<uint64_t>((sum < 0 ? ~sum : sum) >> 62));
      return {shortened(sum, dropped), dropped - 2 * kDigitBits};
    }
  }

  GPUOPS_HOST_DEVICE uint64_t nearest(double value) const {
    return with_width(result_type, [&]<class Bits>(Bits) -> uint64_t {
      return Format<Bits>(result_type).nearest(value);
    });
  }
};

}  // namespace gpuops::segment
