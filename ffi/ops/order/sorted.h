// Short slices are sorted, after which every step of a statistic is a look-up.
#pragma once

#include <cstdint>

#include "ops/order/quantile.h"
#include "slices/slices.h"
#include "solver/pass.h"

namespace gpuops {

// The sorted keys of the `length` elements that one slice includes, kStride apart.
template <class Key, int kStride = 1>
class SortedSlice {
 public:
  // A weighted quantile needs room for as many `totals`, equally far apart.
  GPUOPS_HOST_DEVICE SortedSlice(const Slices& slices, int64_t index, const Key* keys, int length,
                                 uint64_t* totals)
      : slices_(slices), index_(index), keys_(keys), length_(length), totals_(totals) {}

  GPUOPS_HOST_DEVICE void solve(const QuantileParameters& parameters) const {
    Census own = census();
    if (parameters.has_weights) own.ranks = add_up_weights(static_cast<int>(own.numbers));
    GPUOPS_ROLLED
    for (int64_t i = 0; i < parameters.q.count(); ++i) answer(parameters, i, own);
  }

  // The steps of the above, for a team that shares them.

  GPUOPS_HOST_DEVICE int length() const { return length_; }
  GPUOPS_HOST_DEVICE int64_t index() const { return index_; }
  GPUOPS_HOST_DEVICE Key at(int rank) const { return keys_[place(rank)]; }
  GPUOPS_HOST_DEVICE uint64_t& total(int rank) const { return totals_[place(rank)]; }

  // Whether it lacks nothing, so that its quantiles have the same ranks as other slices'.
  GPUOPS_HOST_DEVICE bool is_usual(const QuantileParameters& parameters) const {
    return parameters.q.are_shared() && !parameters.has_weights && length_ == slices_.length &&
           length_ > 0 && at(length_ - 1) <= static_cast<Key>(slices_.codec.numbers().high);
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

  // Sets each number's total to the weight of all up to its key, and returns Census::ranks.
  GPUOPS_HOST_DEVICE int64_t add_up_weights(int numbers) const {
    WeightTally tally;
    for_each_weight(0, 1, [&](Key, Weight weight) { tally.add(weight); });
    if (tally.is_invalid) return 0;
    const WeightUnit unit = tally.bound.unit(slices_.length);
    GPUOPS_ROLLED
    for (int rank = 0; rank < numbers; ++rank) total(rank) = 0;
    for_each_weight(0, 1, [&](Key key, Weight weight) { total_of(key) += unit.count(weight); });
    uint64_t sum = 0;
    GPUOPS_ROLLED
    for (int rank = 0; rank < numbers; ++rank) total(rank) = sum += total(rank);
    return static_cast<int64_t>(sum);
  }

  const Slices& slices_;
  int64_t index_;
  const Key* keys_;
  int length_;
  uint64_t* totals_;
};

// For the shortest slices, working out the ranks is much of the work. `each(answer)` must call that
// with every SortedSlice.
template <class Each>
GPUOPS_KERNEL void answer_usual(const QuantileParameters& parameters, Each each) {
  GPUOPS_ROLLED
  for (int64_t i = 0; i < parameters.q.count(); ++i) {
    const Quantile usual(parameters, 0, i,
                         Census::unweighted(parameters.length, parameters.length));
    each([&](const auto& slice) {
      usual.answer(parameters, slice.index(), i, [&](int rank) { return slice.at(rank); });
    });
  }
}

}  // namespace gpuops
