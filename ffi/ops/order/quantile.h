#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/order/question.h"
#include "ops/order/search.h"

namespace gpuops {

GPUOPS_HOST_DEVICE bool is_finite(double value) { return std::fabs(value) < kInfinity; }

// The point `weight` of the way from a to b, where a <= b and 0 <= weight < 1.
GPUOPS_HOST_DEVICE double interpolate(double a, double b, double weight) {
  if (weight == 0 || a == b) return a;
  if (weight == 0.5 && is_finite(a + b)) return (a + b) / 2;
  const double step = b - a;
  // This form cannot overflow, and an infinite end gives its limit.
  if (!is_finite(step)) return a * (1 - weight) + b * weight;
  return weight < 0.5 ? a + step * weight : b - step * (1 - weight);
}

// One quantile of one slice.
class Quantile {
 public:
  GPUOPS_HOST_DEVICE static double fraction(const Question& question, int64_t slice,
                                            int64_t index) {
    const double q = question.q.at(slice, index);
    return question.q_divisor == 1 ? q : q / question.q_divisor;
  }

  // `below_last_key` is the number of the slice's elements with any other key.
  GPUOPS_HOST_DEVICE Quantile(const Question& question, int64_t slice, int64_t index,
                              int64_t below_last_key)
      : question_(question), slot_(slice * question.q.count() + index) {
    const bool has_nan = question.codec.type().is_float();
    numbers_ = has_nan ? below_last_key : question.length;
    const double given = fraction(question, slice, index);
    const double q = given > 0 ? std::min(given, 1.0) : 0;
    exists_ = numbers_ > 0 && (question.ignore_nan || numbers_ == question.length) &&
              (q == given || !question.values.type.is_float());

    double position = q * static_cast<double>(numbers_ - 1);
    if (question.method == Method::kHigher) position = std::ceil(position);
    if (question.method == Method::kNearest) position = std::rint(position);
    const double whole = std::floor(position);
    weight_ = interpolates() ? position - whole : 0;
    if (question.method == Method::kMidpoint && weight_ > 0) weight_ = 0.5;
    const auto rank = static_cast<int64_t>(whole);
    ranks_ = {rank, (weight_ > 0 || wants_slope()) && rank + 1 < numbers_};
  }

  // If not, the answer is NaN, and there is nothing to search for.
  GPUOPS_HOST_DEVICE bool exists() const { return exists_; }
  GPUOPS_HOST_DEVICE Ranks ranks() const { return ranks_; }

  // Takes the keys of the two ranks.
  GPUOPS_HOST_DEVICE void answer(uint64_t first, uint64_t second) const {
    const KeyCodec& codec = question_.codec;
    if (!exists_) first = second = codec.last_key();
    const double a = codec.value(first);
    const double b = codec.value(second);
    if (interpolates()) {
      question_.values.store(slot_, exists_ ? interpolate(a, b, weight_) : kNaN);
    } else {
      question_.values.store_bits(slot_, codec.bits(first));
    }
    if (!question_.with_neighbors) return;
    const bool slopes = exists_ && wants_slope() && is_finite(b - a);
    const double steps = static_cast<double>(numbers_ - 1) / question_.q_divisor;
    question_.lower_neighbors.store_bits(slot_, codec.bits(first));
    question_.upper_neighbors.store_bits(slot_, codec.bits(slopes || weight_ > 0 ? second : first));
    question_.weights.store(slot_, exists_ ? weight_ : 0);
    question_.slopes.store(slot_, slopes ? (b - a) * steps : 0);
    question_.weight_slopes.store(slot_, slopes ? steps : 0);
  }

 private:
  GPUOPS_HOST_DEVICE bool wants_slope() const {
    return question_.with_neighbors && question_.method == Method::kLinear &&
           question_.q.is_traced();
  }

  GPUOPS_HOST_DEVICE bool interpolates() const {
    return question_.method == Method::kLinear || question_.method == Method::kMidpoint;
  }

  const Question& question_;
  int64_t slot_;
  int64_t numbers_;
  bool exists_;
  double weight_;
  Ranks ranks_;
};

}  // namespace gpuops
