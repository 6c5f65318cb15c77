// Finds an element's bin by comparing its key with the first key of each bin, which is exact.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "numeric/key_codec.h"

namespace gpuops {

// Guesses which edge lies nearest to a value. It never falls as the value rises. So if it is right
// for each edge itself, then an element lies in one of the two bins beside its guess.
template <class Key>
struct Guess {
  using Real = std::conditional_t<sizeof(Key) == 8, double, float>;

  Real first;
  Real scale;
  // The edges that it may give. NaN gets the last.
  Real lowest;
  Real highest;

  GPUOPS_HOST_DEVICE int operator()(Real value) const {
    const Real place = (value - first) * scale;
    const Real capped = place < highest ? place : highest;
    // Adding this rounds to an integer, which then lies in the low bits.
    constexpr Real kRounding = sizeof(Real) == 8 ? 0x1p52 : 0x1p23;
    const Real rounded = (capped > lowest ? capped : lowest) + kRounding;
    return static_cast<int>(std::bit_cast<Key>(rounded) - std::bit_cast<Key>(lowest + kRounding));
  }

  // Calls `body(value)`, where `value(key)` is a Real. A loop in `body` branches only once.
  template <class Body>
  GPUOPS_KERNEL static void with_values(DType type, Body body) {
    with_width_for<Key>(type, [&]<class Bits>(Bits) {
      with_format<Bits>(type, [&](Format<Bits> format) { body(Values<Bits>{format}); });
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

// Some consecutive bins of one slice. A table `starts` has the first key of each, and the first key
// after them. An element's *slot* is its bin plus 1. The slots at both ends take what is in none.
template <class Key>
struct Binning {
  enum class Way : uint8_t { kByGuess, kBySearch, kByOffset };

  Way way;
  bool is_too_fine;  // See Edges.
  int bins;
  // No key lies in a later one. A table cannot say so if a bin would start after the last key.
  int last_slot;
  Key first_key;  // For kByOffset, which has no table.
  Guess<Key> guess;

  // Its table is the same part of this one's.
  GPUOPS_HOST_DEVICE Binning part(int first, int count) const {
    using Real = typename Guess<Key>::Real;
    return {way,
            is_too_fine,
            count,
            std::min(std::max(last_slot - first, 0), count + 1),
            first_key + first,
            {guess.first, guess.scale, static_cast<Real>(first), static_cast<Real>(first + count)}};
  }

  template <int kCount>
  GPUOPS_KERNEL void find(DType type, const Key* starts, const Key (&keys)[kCount],
                          int (&slots)[kCount]) const {
    const auto each = [](auto body) {
      GPUOPS_UNROLLED
      for (int i = 0; i < kCount; ++i) body(i);
    };
    if (way == Way::kByOffset) {
      return each([&](int i) {
        slots[i] = static_cast<int>(std::min<Key>(keys[i] - first_key, bins)) + 1;
      });
    }
    if (way == Way::kByGuess) {
      typename Guess<Key>::Real values[kCount] = {};
      Guess<Key>::with_values(
          type, [&](auto value) { each([&](int i) { values[i] = value(keys[i]); }); });
      each([&](int i) { slots[i] = guess(values[i]); });
    } else {
      each([&](int i) { slots[i] = 0; });
      GPUOPS_ROLLED
      for (int count = bins + 1; count > 1; count -= count / 2) {
        each([&, half = count / 2](int i) {
          slots[i] += starts[slots[i] + half] <= keys[i] ? half : 0;
        });
      }
    }
    each([&](int i) { slots[i] = std::min(slots[i] + (starts[slots[i]] <= keys[i]), last_slot); });
  }
};

}  // namespace gpuops
