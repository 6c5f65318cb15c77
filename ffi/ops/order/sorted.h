// Short slices are sorted, after which every step of a statistic is a look-up.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/quantile.h"
#include "ops/order/slices.h"

namespace gpuops {

// The sorted keys of the `length` elements that one slice includes, kStride apart.
template <class Key, int kStride>
class SortedSlice {
 public:
  // A weighted quantile needs room for as many `totals`, equally far apart.
  GPUOPS_HOST_DEVICE SortedSlice(const Slices& slices, const Key* keys, int length,
                                 uint64_t* totals)
      : slices_(slices), codec_(slices.codec), keys_(keys), length_(length), totals_(totals) {}

  // Both return the keys that a mask keeps. Quantiles have no mask.
  GPUOPS_HOST_DEVICE KeyRange solve(const QuantileParameters& parameters, int64_t slice) const {
    Census census = census_of_sorted(codec_, length_, [&](int rank) { return at(rank); });
    const auto numbers = static_cast<int>(census.numbers);
    if (parameters.has_weights) census.ranks = add_up_weights(*this, slice, numbers);
    GPUOPS_ROLLED
    for (int64_t index = 0; index < parameters.q.count(); ++index) {
      Quantile(parameters, slice, index, census).answer([&](uint64_t rank) {
        if (!parameters.has_weights) return at(static_cast<int>(rank));
        return at(partition_point(numbers, [&](int i) { return total(i) <= rank; }));
      });
    }
    return {};
  }

  GPUOPS_HOST_DEVICE KeyRange solve(const ClipParameters& parameters, int64_t slice) const {
    Clipper clipper;
    clipper.start(parameters);
    int first = 0;
    int end = 0;
    while (clipper.step() != Clipper::Step::kDone) {
      const Ordering ordering = clipper.ordering();
      for (first = 0; first < length_ && at(first) < ordering.kept.low;) ++first;
      for (end = length_; end > first && at(end - 1) > ordering.kept.high;) --end;
      const bool known = clipper.knows(first, end - first);
      clipper.take(parameters, moments(ordering, first, end, known));
      while (clipper.step() == Clipper::Step::kMedian ||
             clipper.step() == Clipper::Step::kDeviation) {
        const KeyRange keys = find(clipper.ordering(), clipper.ranks(), first, end);
        clipper.take(parameters, keys.low, keys.high);
      }
      if (clipper.step() == Clipper::Step::kBounds) clipper.move_bounds(parameters, slice);
    }
    clipper.answer(parameters, slice);
    return clipper.kept();
  }

 private:
  GPUOPS_HOST_DEVICE Key at(int rank) const { return keys_[int64_t{rank} * kStride]; }
  GPUOPS_HOST_DEVICE uint64_t& total(int rank) const { return totals_[int64_t{rank} * kStride]; }

  // Sets each number's total to the weight of all up to its key, and returns Census::ranks.
  GPUOPS_OUTLINED static int64_t add_up_weights(SortedSlice self, int64_t index, int numbers) {
    const Slice slice(self.slices_, index);
    WeightBound bound;
    WeightUnit unit{};
    GPUOPS_ROLLED
    for (int rank = 0; rank < numbers; ++rank) self.total(rank) = 0;
    GPUOPS_ROLLED
    for (const bool has_unit : {false, true}) {
      GPUOPS_ROLLED
      for (int i = 0; i < self.slices_.length; ++i) {
        const Key key = slice.key<Key>(i);
        if (!slice.includes(i) || key > self.codec_.numbers().high) continue;
        const double weight = slice.weight(i);
        if (!WeightBound::is_valid(weight)) return 0;
        if (has_unit) {
          self.total(partition_point(numbers, [&](int rank) { return self.at(rank) < key; })) +=
              unit.count(weight);
        } else {
          bound.add(weight);
        }
      }
      unit = bound.unit(self.slices_.length);
    }
    uint64_t sum = 0;
    GPUOPS_ROLLED
    for (int rank = 0; rank < numbers; ++rank) self.total(rank) = sum += self.total(rank);
    return static_cast<int64_t>(sum);
  }

  GPUOPS_HOST_DEVICE Moments moments(const Ordering& ordering, int first, int end,
                                     bool counts_only) const {
    Sums sums{};
    codec_.template with_values<Key>([&](auto value_of) {
      for (int rank = counts_only ? end : first; rank < end; ++rank) {
        const double offset = value_of(at(rank)) - ordering.center;
        sums = sums + Sums{offset, offset * offset};
      }
    });
    return {length_, first, end - first, sums};
  }

  GPUOPS_HOST_DEVICE KeyRange find(const Ordering& ordering, Ranks ranks, int first,
                                   int end) const {
    const auto rank = static_cast<int>(ranks.first);
    if (!ordering.by_deviation) return {at(rank), at(rank + ranks.gap)};
    // The largest deviation that is left always lies at one of the two ends.
    KeyRange found{};
    GPUOPS_ROLLED
    while (end - first > rank) {
      const uint64_t left = ordering.deviation(codec_, at(first));
      const uint64_t right = ordering.deviation(codec_, at(end - 1));
      found = {std::max(left, right), found.low};
      left > right ? ++first : --end;
    }
    return {found.low, ranks.gap == 0 ? found.low : found.high};
  }

  const Slices& slices_;
  const KeyCodec& codec_;
  const Key* keys_;
  int length_;
  uint64_t* totals_;
};

}  // namespace gpuops
