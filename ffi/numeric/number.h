#pragma once

#include <cstdint>
#include <type_traits>

#include "numeric/dtype.h"
#include "numeric/format.h"
#include "numeric/portable.h"

namespace gpuops {

// Holds any sum or difference of 64-bit integers, signed or not.
struct WideInt {
  int64_t high;
  uint64_t low;

  GPUOPS_HOST_DEVICE WideInt operator+(WideInt other) const {
    const uint64_t sum = low + other.low;
    return {high + other.high + (sum < low), sum};
  }
  GPUOPS_HOST_DEVICE WideInt operator-(WideInt other) const {
    return {high - other.high - (low < other.low), low - other.low};
  }
};

// One value of any supported dtype.
struct Number {
  DType type;
  uint64_t bits;

  GPUOPS_HOST_DEVICE static Number at(const void* data, DType type, int64_t offset) {
    return {type, with_width(type, [&]<class Bits>(Bits) -> uint64_t {
              return static_cast<const Bits*>(data)[offset];
            })};
  }

  // From its low half, its high half, and its DType (_core/scalars.py).
  GPUOPS_HOST_DEVICE static Number of_words(const uint32_t* words) {
    return {DType::of_word(words[2]), words[0] | uint64_t{words[1]} << 32};
  }

  GPUOPS_HOST_DEVICE double to_double() const {
    return with_width(type, [this]<class Bits>(Bits) {
      return Format<Bits>(type).to_double(static_cast<Bits>(bits));
    });
  }

  GPUOPS_HOST_DEVICE WideInt to_integer() const {
    if (type.kind == Kind::kUnsigned) return {0, bits};
    const int unused_bits = 64 - 8 * type.bytes;
    const int64_t value = static_cast<int64_t>(bits << unused_bits) >> unused_bits;
    return {value < 0 ? -1 : 0, static_cast<uint64_t>(value)};
  }
};

}  // namespace gpuops
