#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/order/interpolate.h"
#include "ops/order/quantile_parameters.h"
#include "ops/order/search.h"

namespace gpuops {

// One quantile of one slice.
class Quantile {
 public:
  GPUOPS_HOST_DEVICE static double fraction(const QuantileParameters& parameters, int64_t slice,
                                            int64_t index) {
    const double q = parameters.q.at(slice, index);
    return parameters.q_divisor == 1 ? q : q / parameters.q_divisor;
  }

  // `below_last_key` is the number of the slice's elements with any other key.
  GPUOPS_HOST_DEVICE Quantile(const QuantileParameters& parameters, int64_t slice, int64_t index,
                              int64_t below_last_key)
      : parameters_(parameters), slot_(slice * parameters.q.count() + index) {
    const bool has_nan = parameters.codec.type().is_float();
    numbers_ = has_nan ? below_last_key : parameters.length;
    const double given = fraction(parameters, slice, index);
    const double q = given > 0 ? std::min(given, 1.0) : 0;
    exists_ = numbers_ > 0 && (parameters.ignore_nan || numbers_ == parameters.length) &&
              (q == given || !parameters.values.type.is_float());

    double position = q * static_cast<double>(numbers_ - 1);
    if (parameters.method == Method::kHigher) position = std::ceil(position);
    if (parameters.method == Method::kNearest) position = std::rint(position);
    const double whole = std::floor(position);
    weight_ = interpolates() ? position - whole : 0;
    if (parameters.method == Method::kMidpoint && weight_ > 0) weight_ = 0.5;
    const auto rank = static_cast<int64_t>(whole);
    ranks_ = {rank, (weight_ > 0 || wants_slope()) && rank + 1 < numbers_};
  }

  // If not, the answer is NaN, and there is nothing to search for.
  GPUOPS_HOST_DEVICE bool exists() const { return exists_; }
  GPUOPS_HOST_DEVICE Ranks ranks() const { return ranks_; }

  // Takes the keys of the two ranks.
  GPUOPS_HOST_DEVICE void answer(uint64_t first, uint64_t second) const {
    const KeyCodec& codec = parameters_.codec;
    if (!exists_) first = second = codec.last_key();
    const double a = codec.value(first);
    const double b = codec.value(second);
    if (interpolates()) {
      parameters_.values.store(slot_, exists_ ? interpolate(a, b, weight_) : kNaN);
    } else {
      parameters_.values.store_bits(slot_, codec.bits(first));
    }
    if (!parameters_.with_neighbors) return;
    const bool slopes = exists_ && wants_slope() && is_finite(b - a);
    const double steps = static_cast<double>(numbers_ - 1) / parameters_.q_divisor;
    parameters_.lower_neighbors.store_bits(slot_, codec.bits(first));
    parameters_.upper_neighbors.store_bits(slot_,
                                           codec.bits(slopes || weight_ > 0 ? second : first));
    parameters_.weights.store(slot_, exists_ ? weight_ : 0);
    parameters_.slopes.store(slot_, slopes ? (b - a) * steps : 0);
    parameters_.weight_slopes.store(slot_, slopes ? steps : 0);
  }

 private:
  GPUOPS_HOST_DEVICE bool wants_slope() const {
    return parameters_.with_neighbors && parameters_.method == Method::kLinear &&
           parameters_.q.is_traced();
  }

  GPUOPS_HOST_DEVICE bool interpolates() const {
    return parameters_.method == Method::kLinear || parameters_.method == Method::kMidpoint;
  }

  const QuantileParameters& parameters_;
  int64_t slot_;
  int64_t numbers_;
  bool exists_;
  double weight_;
  Ranks ranks_;
};

}  // namespace gpuops
