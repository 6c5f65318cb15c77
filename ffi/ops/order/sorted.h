// Short slices are sorted, after which every step of a statistic is a look-up.
#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/quantile.h"

namespace gpuops {

// Batcher's odd-even merge sort: `exchange(i, j)` must put the smaller key at i.
template <class Exchange>
constexpr void for_each_comparator(int length, Exchange exchange) {
  for (int run = 1; run < length; run *= 2) {
    for (int distance = run; distance > 0; distance /= 2) {
      for (int i = distance % run; i + distance < length; ++i) {
        const bool leads = (i - distance % run) / distance % 2 == 0;
        if (leads && i / (2 * run) == (i + distance) / (2 * run)) exchange(i, i + distance);
      }
    }
  }
}

// The sorted keys of one slice, kStride apart.
template <class Key, int kStride>
class SortedSlice {
 public:
  GPUOPS_HOST_DEVICE SortedSlice(const KeyCodec& codec, const Key* keys, int length)
      : codec_(codec), keys_(keys), length_(length) {}

  // Both return the keys that a mask keeps. Quantiles have no mask.
  GPUOPS_HOST_DEVICE KeyRange solve(const QuantileParameters& parameters, int64_t slice) const {
    int numbers = length_;
    while (numbers > 0 && at(numbers - 1) == codec_.last_key()) --numbers;
    GPUOPS_ROLLED
    for (int64_t index = 0; index < parameters.q.count(); ++index) {
      const Quantile quantile(parameters, slice, index, numbers);
      const auto rank = static_cast<int>(quantile.ranks().first);
      const bool exists = quantile.exists();
      quantile.answer(exists ? at(rank) : 0, exists ? at(rank + quantile.ranks().gap) : 0);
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

  GPUOPS_HOST_DEVICE Moments moments(const Ordering& ordering, int first, int end,
                                     bool counts_only) const {
    Moments sums{static_cast<double>(first), static_cast<double>(end - first), 0, 0};
    codec_.with_values([&](auto value_of) {
      for (int rank = counts_only ? end : first; rank < end; ++rank) {
        const double offset = value_of(at(rank)) - ordering.center;
        sums.sum += offset;
        sums.squares += offset * offset;
      }
    });
    return sums;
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

  const KeyCodec& codec_;
  const Key* keys_;
  int length_;
};

}  // namespace gpuops
