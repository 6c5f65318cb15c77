#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/sorted.h"
#include "solver/narrow_sums.h"

namespace gpuops {

// Spares a clip of a longer slice most of its adding. The sorted keys fall into runs, and boundary
// i has the sums from there to the one in the middle, less that one's first value.
struct RunSums {
  const Sums* of_boundary = nullptr;
  int run = 0;
  int middle = 0;
};

// Tells a Clipper what it needs to know of a sorted slice.
template <bool kSumsNarrowly, class Key, int kStride = 1>
class SortedClip {
 public:
  GPUOPS_KERNEL SortedClip(const ClipParameters& parameters, const SortedSlice<Key, kStride>& slice)
      : parameters_(parameters), slice_(slice) {}

  GPUOPS_KERNEL void solve(RunSums runs = {}) const {
    const auto [lowest, highest] = parameters_.usable;
    const Range usable = without_ends(
        {0, slice_.length() - 1}, [&](int i) { return slice_.at(i) < static_cast<Key>(lowest); },
        [&](int i) { return slice_.at(i) > static_cast<Key>(highest); });
    const auto sigmas = parameters_.clips ? parameters_.sigmas(slice_.index()) : Interval<double>{};
    Clipper<int> clipper;
    // The mean lies within a standard deviation of the median.
    clipper.start(usable, size(usable) > 0 ? value((usable.low + usable.high) / 2) : 0);
    Summed summed{{0, -1}, kNaN, {}, 0};
    while (clipper.step() != ClipStep::kDone) {
      const Range kept = clipper.kept();
      if (parameters_.clips && !clipper.knows(kept.low, size(kept)))
        add_up(runs, kept, clipper.center(), summed);
      clipper.take(parameters_, {slice_.length(), kept.low, size(kept), summed.sums});
      if (clipper.step() == ClipStep::kMedian) {
        const Ranks ranks = clipper.ranks();
        clipper.take(parameters_, value(static_cast<int>(ranks[0])),
                     value(static_cast<int>(ranks[1])));
      }
      if (clipper.step() == ClipStep::kDeviation) {
        const auto [first, second] = deviations(kept, clipper.center(), clipper.ranks());
        clipper.take(parameters_, first, second);
      }
      if (clipper.step() != ClipStep::kBounds) continue;
      clipper.move_bounds(parameters_, sigmas, [&](double lower, double upper) {
        return without_ends(
            usable, [&](int i) { return value(i) < lower; },
            [&](int i) { return value(i) > upper; });
      });
    }
    const Range kept = clipper.kept();
    clipper.answer(
        parameters_, slice_.index(),
        size(kept) > 0 ? KeyRange{slice_.at(kept.low), slice_.at(kept.high)} : KeyRange::empty());
  }

  GPUOPS_KERNEL double value(int rank) const { return parameters_.codec.value(slice_.at(rank)); }

  GPUOPS_KERNEL Sums sums(int first, int end, double center) const {
    if (first >= end) return {};
    if constexpr (kSumsNarrowly) {
      NarrowSums own(parameters_.codec, center);
      GPUOPS_ROLLED
      for (int rank = first; rank < end; ++rank) own.add(slice_.at(rank));
      return own.total();
    }
    Sums own{};
    parameters_.codec.template with_values<Key>([&](auto value_of) {
      GPUOPS_IN_PAIRS
      for (int rank = first; rank < end; ++rank) {
        const double offset = value_of(slice_.at(rank)) - center;
        own = own + Sums{offset, offset * offset};
      }
    });
    return own;
  }

 private:
  using Range = Interval<int>;

  // The sums of the round before, and the squares that they had before any were subtracted.
  struct Summed {
    Range range;
    double center;
    Sums sums;
    double peak;
  };

  // Subtracting may cost the squares this many times their rounding error.
  static constexpr double kMostCancelled = sizeof(Key) == 8 ? 4 : 64;

  GPUOPS_KERNEL static int size(Range range) { return std::max(range.high - range.low + 1, 0); }

  template <class IsLow, class IsHigh>
  GPUOPS_KERNEL static Range without_ends(Range all, IsLow is_low, IsHigh is_high) {
    const int low = partition_point_around(all.low, all.low, all.high + 1, is_low);
    const auto is_mirrored_high = [&](int i) { return is_high(-i); };
    return {low, -partition_point_around(-all.high, -all.high, 1 - low, is_mirrored_high)};
  }

  // Starts from the last sums if they are near, and subtracts what has gone since.
  GPUOPS_KERNEL void add_up(RunSums runs, Range kept, double center, Summed& summed) const {
    const int lost = size(summed.range) - size(kept);
    bool subtracts = center == summed.center && kept.low >= summed.range.low &&
                     kept.high <= summed.range.high &&
                     lost < std::min(size(kept), runs.run > 0 ? runs.run : INT32_MAX);
    GPUOPS_ROLLED
    for (;; subtracts = false) {
      if (!subtracts) summed = of_whole_runs(runs, kept, center);
      const Range outer = subtracts ? summed.range : kept;
      const Range inner = subtracts ? kept : summed.range;
      Sums ends{};
      GPUOPS_ROLLED
      for (int side = 0; side < 2; ++side) {
        ends = ends + sums(side == 0 ? outer.low : inner.high + 1,
                           side == 0 ? inner.low : outer.high + 1, center);
      }
      const Sums own = summed.sums + (subtracts ? Sums{-ends.sum, -ends.squares} : ends);
      summed = {kept, center, own, subtracts ? summed.peak : own.squares};
      if (!subtracts || (is_finite(summed.peak) && summed.peak <= kMostCancelled * own.squares))
        return;
    }
  }

  GPUOPS_KERNEL Summed of_whole_runs(RunSums runs, Range kept, double center) const {
    const int middle = runs.middle * runs.run;
    if (runs.run > 0 && kept.low <= middle && middle <= kept.high) {
      // The last run may be short.
      const int end = kept.high + 1;
      const int low = ceil_div(kept.low, runs.run);
      const int high = end == slice_.length() ? ceil_div(end, runs.run) : end / runs.run;
      const Range inner{low * runs.run, std::min(high * runs.run, end) - 1};
      const Sums own = (runs.of_boundary[low] + runs.of_boundary[high])
                           .shifted(value(middle) - center, size(inner));
      // Sums that overflow cannot be moved.
      if (is_finite(own.squares)) return {inner, center, own, 0};
    }
    return {{kept.high + 1, kept.high}, center, {}, 0};
  }

  // The elements up to a rank of the deviations are neighbours.
  GPUOPS_KERNEL Interval<double> deviations(Range kept, double center, Ranks ranks) const {
    const auto rank = static_cast<int>(ranks.first);
    const int low = kept.low + partition_point(size(kept) - rank - 1, [&](int i) {
                      return center - value(kept.low + i) > value(kept.low + i + rank + 1) - center;
                    });
    const auto at = [&](int i) {
      return i < kept.low || i > kept.high ? kInfinity : std::fabs(value(i) - center);
    };
    const double own = std::max(at(low), at(low + rank));
    return {own, ranks.gap == 0 ? own : std::min(at(low - 1), at(low + rank + 1))};
  }

  const ClipParameters& parameters_;
  SortedSlice<Key, kStride> slice_;
};

}  // namespace gpuops
