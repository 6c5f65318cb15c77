// Short slices are sorted, after which every step of a statistic is a look-up.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/quantile.h"
#include "slices/slices.h"
#include "solver/pass.h"

namespace gpuops {

// Spares a clip of a longer slice most of its adding. The sorted keys fall into runs, and boundary
// i has the sums from there to the one in the middle, less that one's first value.
struct RunSums {
  const Sums* of_boundary = nullptr;
  int run = 0;
  int middle = 0;
};

// The sorted keys of the `length` elements that one slice includes, kStride apart.
template <class Key, int kStride = 1>
class SortedSlice {
 public:
  // A weighted quantile needs room for as many `totals`, equally far apart.
  GPUOPS_HOST_DEVICE SortedSlice(const Slices& slices, int64_t index, const Key* keys, int length,
                                 uint64_t* totals)
      : slices_(slices), index_(index), keys_(keys), length_(length), totals_(totals) {}

  // Both return the keys that a mask keeps. Quantiles have no mask.
  GPUOPS_HOST_DEVICE KeyRange solve(const QuantileParameters& parameters) const {
    Census own = census();
    if (parameters.has_weights) own.ranks = add_up_weights(static_cast<int>(own.numbers));
    GPUOPS_ROLLED
    for (int64_t i = 0; i < parameters.q.count(); ++i) answer(parameters, i, own);
    return {};
  }

  GPUOPS_HOST_DEVICE KeyRange solve(const ClipParameters& parameters, RunSums runs = {}) const {
    Clipper clipper;
    clipper.start(parameters);
    while (clipper.step() != Clipper::Step::kDone) {
      const Ordering ordering = clipper.ordering();
      const int first = count_at_end(length_, [&](int i) { return at(i) < ordering.kept.low; });
      const int end = length_ - count_at_end(length_ - first, [&](int i) {
                        return at(length_ - 1 - i) > ordering.kept.high;
                      });
      const bool needs_sums = parameters.clips && !clipper.knows(first, end - first);
      clipper.take(parameters, {length_, first, end - first,
                                needs_sums ? sums(runs, first, end, ordering.center) : Sums{}});
      while (clipper.step() == Clipper::Step::kMedian ||
             clipper.step() == Clipper::Step::kDeviation) {
        const KeyRange keys = find(clipper.ordering(), clipper.ranks(), first, end);
        clipper.take(parameters, keys.low, keys.high);
      }
      if (clipper.step() == Clipper::Step::kBounds) clipper.move_bounds(parameters, index_);
    }
    clipper.answer(parameters, index_);
    return clipper.kept();
  }

  // The steps of the above, for a team that shares them.

  GPUOPS_HOST_DEVICE Key at(int rank) const { return keys_[place(rank)]; }
  GPUOPS_HOST_DEVICE uint64_t& total(int rank) const { return totals_[place(rank)]; }

  // Whether it has this many elements, and no NaN.
  GPUOPS_HOST_DEVICE bool has_only_numbers(int count) const {
    return length_ == count && at(count - 1) <= static_cast<Key>(slices_.codec.numbers().high);
  }

  GPUOPS_HOST_DEVICE Census census() const {
    return census_of_sorted(slices_.codec, length_, [&](int rank) { return at(rank); });
  }

  GPUOPS_HOST_DEVICE void answer(const QuantileParameters& parameters, int64_t index,
                                 const Census& census) const {
    Quantile(parameters, index_, index, census)
        .answer(parameters, index_, index, [&](uint64_t rank) {
          if (!parameters.has_weights) return at(static_cast<int>(rank));
          const auto numbers = static_cast<int>(census.numbers);
          return at(partition_point(numbers, [&](int i) { return total(i) <= rank; }));
        });
  }

  GPUOPS_HOST_DEVICE Sums sums(int first, int end, double center) const {
    Sums own{};
    slices_.codec.template with_values<Key>([&](auto value_of) {
      for (int rank = first; rank < end; ++rank) {
        const double offset = value_of(at(rank)) - center;
        own = own + Sums{offset, offset * offset};
      }
    });
    return own;
  }

  // Calls `visit(key, weight)` for the numbers among every `step`-th element, from `first` on.
  template <class Visit>
  GPUOPS_HOST_DEVICE void for_each_weight(int first, int step, Visit visit) const {
    const Slice slice(slices_, index_);
    GPUOPS_ROLLED
    for (int i = first; i < slices_.length; i += step) {
      const Key key = slice.key<Key>(i);
      if (slice.includes(i) && key <= slices_.codec.numbers().high) visit(key, slice.weight(i));
    }
  }

  // Where the weights of one of the slice's keys add up.
  GPUOPS_HOST_DEVICE uint64_t& total_of(Key key) const {
    return total(partition_point(length_, [&](int rank) { return at(rank) < key; }));
  }

 private:
  GPUOPS_HOST_DEVICE static int place(int rank) { return rank * kStride; }

  // partition_point, for an answer that is often 0.
  template <class IsBefore>
  GPUOPS_HOST_DEVICE static int count_at_end(int count, IsBefore is_before) {
    return count > 0 && is_before(0) ? partition_point(count, is_before) : 0;
  }

  // Sets each number's total to the weight of all up to its key, and returns Census::ranks.
  GPUOPS_HOST_DEVICE int64_t add_up_weights(int numbers) const {
    WeightTally tally;
    for_each_weight(0, 1, [&](Key, double weight) { tally.add(weight); });
    if (tally.is_invalid) return 0;
    const WeightUnit unit = tally.bound.unit(slices_.length);
    GPUOPS_ROLLED
    for (int rank = 0; rank < numbers; ++rank) total(rank) = 0;
    for_each_weight(0, 1, [&](Key key, double weight) { total_of(key) += unit.count(weight); });
    uint64_t sum = 0;
    GPUOPS_ROLLED
    for (int rank = 0; rank < numbers; ++rank) total(rank) = sum += total(rank);
    return static_cast<int64_t>(sum);
  }

  GPUOPS_HOST_DEVICE Sums sums(RunSums runs, int first, int end, double center) const {
    if (runs.of_boundary == nullptr) return sums(first, end, center);
    // The whole runs lie between these.
    int inner_first = end;
    int inner_end = end;
    Sums own{};
    if (first <= runs.middle * runs.run && runs.middle * runs.run < end) {
      const int low = ceil_div(first, runs.run);
      const int high = end / runs.run;
      inner_first = low * runs.run;
      inner_end = high * runs.run;
      const Sums inner = runs.of_boundary[low] + runs.of_boundary[high];
      const double shift = slices_.codec.value(at(runs.middle * runs.run)) - center;
      const double moved = inner.sum + (inner_end - inner_first) * shift;
      own = {moved, inner.squares + shift * (inner.sum + moved)};
      // Sums that overflow cannot be moved.
      if (!is_finite(own.squares)) own = {}, inner_first = inner_end = end;
    }
    GPUOPS_ROLLED
    for (const bool is_low : {true, false}) {
      own = own + sums(is_low ? first : inner_end, is_low ? inner_first : end, center);
    }
    return own;
  }

  GPUOPS_HOST_DEVICE KeyRange find(const Ordering& ordering, Ranks ranks, int first,
                                   int end) const {
    const auto rank = static_cast<int>(ranks.first);
    if (!ordering.by_deviation) return {at(rank), at(rank + ranks.gap)};
    // The elements up to a rank of the deviations are neighbours.
    const auto offset = [&](int i) { return slices_.codec.value(at(i)) - ordering.center; };
    const int low = first + partition_point(end - first - rank - 1, [&](int i) {
                      return -offset(first + i) > offset(first + i + rank + 1);
                    });
    const auto deviation = [&](int i) {
      return i < first || i >= end ? ~uint64_t{0} : ordering.deviation(slices_.codec, at(i));
    };
    const uint64_t own = std::max(deviation(low), deviation(low + rank));
    return {own, ranks.gap == 0 ? own : std::min(deviation(low - 1), deviation(low + rank + 1))};
  }

  const Slices& slices_;
  int64_t index_;
  const Key* keys_;
  int length_;
  uint64_t* totals_;
};

}  // namespace gpuops
