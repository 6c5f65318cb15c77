#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "numeric/key_codec.h"
#include "solver/moments.h"

namespace gpuops {

// Takes the Sums of elements of up to 32 bits with no float64 arithmetic for each, which most GPUs
// do 32 or 64 times more slowly. Those of integers are exact, and those of floats have 46 bits.
class NarrowSums {
 public:
  GPUOPS_HOST_DEVICE NarrowSums(const KeyCodec& codec, double center)
      : type_(codec.type()), center_(center) {
    if (!type_.is_float()) {
      const double key = std::rint(center - codec.value(0u));
      origin_ = static_cast<uint32_t>(std::fmin(std::fmax(key, 0), UINT32_MAX));
      center_ -= origin_ + codec.value(0u);
      return;
    }
    const auto origin = static_cast<float>(center);
    origin_ = std::bit_cast<uint32_t>(origin);
    center_ -= origin;
    make_room_for(origin);
  }

  GPUOPS_KERNEL void add(uint32_t key) {
    ++count_;
    if (!type_.is_float()) {
      const uint32_t size = key > origin_ ? key - origin_ : origin_ - key;
      whole_sum_ += int64_t{key} - origin_;
      whole_squares_ += uint64_t{size} * size;
      carries_ += whole_squares_ < uint64_t{size} * size;
      return;
    }
    float value = 0;
    with_width_for<uint32_t>(type_, [&]<class Bits>(Bits) {
      const Format<Bits> format(type_);
      value = format.template float_value<float>(format.from_key(static_cast<Bits>(key)));
    });
    make_room_for(value);
    const Pair offset = exact_sum(value * scale_, -std::bit_cast<float>(origin_) * scale_);
    const float square = offset.high * offset.high;
    const float lost = std::fma(offset.high, offset.high, -square);
    sum_ = sum_ + offset;
    squares_ = squares_ + Pair{square, std::fma(2 * offset.high, offset.low, lost)};
  }

  GPUOPS_HOST_DEVICE Sums total() const {
    const double unit = 1.0 / scale_;
    const Sums own = type_.is_float()
                         ? Sums{sum_.value() * unit, squares_.value() * unit * unit}
                         : Sums{static_cast<double>(whole_sum_),
                                static_cast<double>(whole_squares_) + carries_ * 0x1p64};
    return own.shifted(-center_, count_);
  }

 private:
  // A number as the sum of two floats (Dekker, 1971).
  struct Pair {
    float high = 0, low = 0;

    GPUOPS_HOST_DEVICE double value() const { return double{high} + low; }
    GPUOPS_HOST_DEVICE Pair operator*(float power) const { return {high * power, low * power}; }
    GPUOPS_HOST_DEVICE Pair operator+(Pair other) const {
      const Pair sum = exact_sum(high, other.high);
      return exact_sum(sum.high, sum.low + (low + other.low));
    }
  };

  GPUOPS_HOST_DEVICE static Pair exact_sum(float a, float b) {
    const float sum = a + b;
    const float of_b = sum - a;
    return {sum, (a - (sum - of_b)) + (b - of_b)};
  }

  // Scaled, the largest value lies between 2^-22 and 2^40, so that no square that matters is lost.
  GPUOPS_HOST_DEVICE void make_room_for(float value) {
    constexpr float kStep = 0x1p-31f;
    GPUOPS_ROLLED
    while (std::fabs(value * scale_) > 0x1p40f && scale_ > 0x1p-90f) {
      scale_ *= kStep;
      sum_ = sum_ * kStep;
      squares_ = squares_ * (kStep * kStep);
    }
  }

  DType type_;
  // The offsets are from this key or float, beyond which the center lies by so much.
  uint32_t origin_;
  double center_;
  uint32_t count_ = 0;

  int64_t whole_sum_ = 0;
  uint64_t whole_squares_ = 0;
  uint32_t carries_ = 0;

  float scale_ = 0x1p127f;
  Pair sum_, squares_;
};

}  // namespace gpuops
