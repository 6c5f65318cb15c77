#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "numeric/interpolate.h"
#include "numeric/ranks.h"
#include "ops/order/quantile_parameters.h"
#include "solver/weights.h"

namespace gpuops {

// What a slice holds, of what `where` includes.
struct Census {
  int64_t elements;
  int64_t numbers;  // Those that are not NaN.
  int64_t ranks;    // As many, or their weights' sum in units. Zero if any weight is invalid.

  GPUOPS_HOST_DEVICE static Census unweighted(int64_t elements, int64_t numbers) {
    return {elements, numbers, numbers};
  }

  GPUOPS_HOST_DEVICE bool has_quantiles(const QuantileParameters& parameters) const {
    return ranks > 0 && (parameters.ignore_nan || numbers == elements);
  }
};

// One quantile of one slice.
class Quantile {
 public:
  // About which share of the numbers lies below it, given the census of a sample.
  GPUOPS_HOST_DEVICE static double share_below(const QuantileParameters& parameters, int64_t slice,
                                               int64_t index, const Census& sample) {
    if (!is_kth(parameters.method)) return in_range(fraction(parameters, slice, index));
    const auto rank = static_cast<double>(kth_rank(parameters, slice, index, parameters.length));
    return in_range(rank * static_cast<double>(sample.elements) /
                    (static_cast<double>(parameters.length) * static_cast<double>(sample.numbers)));
  }

  GPUOPS_HOST_DEVICE Quantile(const QuantileParameters& parameters, int64_t slice, int64_t index,
                              const Census& census) {
    if (is_kth(parameters.method)) {
      const int64_t rank = kth_rank(parameters, slice, index, census.elements);
      exists_ = rank < census.ranks;
      if (exists_) ranks_.first = rank;
      return;
    }
    const double given = fraction(parameters, slice, index);
    const double q = in_range(given);
    exists_ =
        census.has_quantiles(parameters) && (q == given || !parameters.values.type.is_float());
    if (!exists_) return;
    if (parameters.has_weights) {
      ranks_.first = weighted_rank(q, census.ranks);
      return;
    }
    const auto n = static_cast<double>(census.ranks);
    const Position at = position(parameters.method, q, n);
    const double rank = std::min(std::max(at.rank, 0.0), n - 1);
    const double whole = std::floor(rank);
    weight_ = rank - whole;
    if (parameters.with_neighbors && parameters.q.is_traced() && rank == at.rank) {
      slope_ = at.slope / parameters.q_divisor;
    }
    ranks_ = {static_cast<int64_t>(whole), (weight_ > 0 || slope_ > 0) && whole < n - 1};
  }

  // If not, the answer is NaN, or 0 for an integer, and the ranks are 0.
  GPUOPS_HOST_DEVICE bool exists() const { return exists_; }
  GPUOPS_HOST_DEVICE Ranks ranks() const { return ranks_; }

  // Writes it as this quantile of this slice. Takes a function from a rank to its key.
  template <class KeyOfRank>
  GPUOPS_HOST_DEVICE void answer(const QuantileParameters& parameters, int64_t slice, int64_t index,
                                 KeyOfRank key_of) const {
    const int64_t slot = index * parameters.slices + slice;
    const KeyCodec& codec = parameters.codec;
    using Key = decltype(key_of(0));
    const Key first = exists_ ? key_of(ranks_[0]) : static_cast<Key>(codec.last_key());
    const Key second = ranks_.gap != 0 ? key_of(ranks_[1]) : first;
    const double a = codec.value(first);
    const double b = codec.value(second);
    if (parameters.interpolates) {
      parameters.values.store(slot, exists_ ? interpolate(a, b, weight_) : kNaN);
    } else {
      parameters.values.store_element(
          slot, exists_ || codec.type().is_float() ? codec.bits(first) : 0, codec.type());
    }
    if (!parameters.with_neighbors) return;
    const bool slopes = slope_ > 0 && is_finite(b - a);
    parameters.lower_neighbors.store_element(slot, codec.bits(first), codec.type());
    parameters.upper_neighbors.store_element(
        slot, codec.bits(slopes || weight_ > 0 ? second : first), codec.type());
    parameters.weights.store(slot, weight_);
    parameters.slopes.store(slot, slopes ? (b - a) * slope_ : 0);
    parameters.weight_slopes.store(slot, slopes ? slope_ : 0);
  }

 private:
  GPUOPS_HOST_DEVICE static double fraction(const QuantileParameters& parameters, int64_t slice,
                                            int64_t index) {
    const double q = parameters.q.at(slice, index);
    return parameters.q_divisor == 1 ? q : q / parameters.q_divisor;
  }

  GPUOPS_HOST_DEVICE static double in_range(double q) { return q > 0 ? std::min(q, 1.0) : 0; }

  GPUOPS_HOST_DEVICE static int64_t kth_rank(const QuantileParameters& parameters, int64_t slice,
                                             int64_t index, int64_t elements) {
    const int64_t k = std::max<int64_t>(parameters.q.count_at(slice, index, elements), 1);
    return parameters.method == Method::kKthSmallest ? k - 1 : std::max<int64_t>(elements - k, 0);
  }

  bool exists_;
  Ranks ranks_ = {};
  double weight_ = 0;
  double slope_ = 0;
};

// For a slice whose first `elements` ranks can be looked up.
template <class Index, class KeyOfRank>
GPUOPS_HOST_DEVICE Census census_of_sorted(const KeyCodec& codec, Index elements,
                                           KeyOfRank key_of) {
  const auto is_number = [&](Index rank) { return key_of(rank) <= codec.numbers().high; };
  const bool has_nan = elements > 0 && !is_number(elements - 1);
  return Census::unweighted(elements, has_nan ? partition_point(elements, is_number) : elements);
}

}  // namespace gpuops
