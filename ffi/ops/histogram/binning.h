// Finds an element's bin by comparing its key with the first key of each bin, which is exact.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "ops/order/key_codec.h"

namespace gpuops {

// Guesses which edge lies nearest to a value. It never falls as the value rises. So if it is right
// for each edge itself, then an element lies in one of the two bins beside its guess.
template <class Key>
struct Guess {
  using Real = std::conditional_t<sizeof(Key) == 8, double, float>;

  Real first;
  Real scale;
  Real bins;

  GPUOPS_HOST_DEVICE int operator()(Real value) const {
    const Real place = (value - first) * scale;
    // Adding this rounds to an integer, which then lies in the low bits.
    constexpr Real kRounding = sizeof(Real) == 8 ? 0x1p52 : 0x1p23;
    const Real within = place > 0 ? place < bins ? place : bins : 0;
    return static_cast<int>(std::bit_cast<Key>(within + kRounding) - std::bit_cast<Key>(kRounding));
  }

  // Calls `body(value)`, where `value(key)` is a Real. A loop in `body` branches only once.
  template <class Body>
  GPUOPS_KERNEL static void with_values(DType type, Body body) {
    with_width(type, [&]<class Bits>(Bits) {
      if constexpr ((sizeof(Bits) == 8) == (sizeof(Key) == 8)) {
        // Each branch tells the compiler whether it is a float.
        const Kind integer = type.kind == Kind::kSigned ? Kind::kSigned : Kind::kUnsigned;
        type.is_float() ? body(Values<Bits>{Format<Bits>({Kind::kFloat, type.bytes, type.mantissa_bits})})
                        : body(Values<Bits>{Format<Bits>({integer, type.bytes})});
      }
    });
  }

  template <class Bits>
  struct Values {
    Format<Bits> format;

    GPUOPS_HOST_DEVICE Real operator()(Key key) const {
      if constexpr (sizeof(Bits) == 8) {
        return format.to_double(format.from_key(key));
      } else {
        return format.to_float(format.from_key(static_cast<Bits>(key)));
      }
    }
  };
};

// The bins of one slice. A table `starts` has the first key of each, and then one more entry.
template <class Key>
struct Binning {
  enum class Way : int { kByGuess, kBySearch, kByOffset };

  Interval<Key> counted;
  // Later bins can hold no element of this dtype.
  int last_bin;
  Way way;
  Guess<Key> guess;

  GPUOPS_HOST_DEVICE bool counts(Key key) const { return (key >= counted.low) & (key <= counted.high); }

  // Gives each key that counts its bin, and the others anything.
  template <int kCount>
  GPUOPS_KERNEL void find(DType type, const Key* starts, const Key (&keys)[kCount], int (&bins)[kCount]) const {
    const auto each = [](auto body) {
      GPUOPS_UNROLLED
      for (int i = 0; i < kCount; ++i) body(i);
    };
    if (way == Way::kByOffset) {
      each([&](int i) { bins[i] = static_cast<int>(keys[i] - counted.low); });
    } else if (way == Way::kByGuess) {
      Guess<Key>::with_values(type, [&](auto value) { each([&](int i) { bins[i] = guess(value(keys[i])); }); });
      each([&](int i) { bins[i] = std::min(bins[i] - (keys[i] < starts[bins[i]]), last_bin); });
    } else {
      each([&](int i) { bins[i] = 0; });
      GPUOPS_ROLLED
      for (int count = last_bin + 1; count > 1; count -= count / 2) {
        each([&, half = count / 2](int i) { bins[i] += starts[bins[i] + half] <= keys[i] ? half : 0; });
      }
    }
  }
};

}  // namespace gpuops
