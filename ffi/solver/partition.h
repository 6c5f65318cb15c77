#pragma once

#include <algorithm>
#include <cstdint>

#include "solver/pass.h"
#include "solver/selection.h"

namespace gpuops {

// A narrow range of keys that a sample expects some ranks in.
struct Bracket {
  KeyRange keys;
  // Whether so many elements have the key at that end that they should be counted, not copied.
  bool low_is_tied;
  bool high_is_tied;
};

// Cuts the keys into *zones*. One pass counts the elements of each, which proves whether the
// brackets are right, and copies those in the brackets. Later passes then read these few
// candidates instead of the slice. A wrong guess or a full buffer only costs time.
//
// A zone is *known* if its elements were copied, or if it has only one key.
class Partition {
 public:
  // Each lane of a warp keeps the count of one cut.
  static constexpr int kMostCuts = 32;

  GPUOPS_HOST_DEVICE void reset() {
    zones_ = 0;
    is_copied_ = false;
  }
  GPUOPS_HOST_DEVICE bool exists() const { return zones_ > 0; }
  // Whether the candidate buffers still have all that was to be copied.
  GPUOPS_HOST_DEVICE bool is_copied() const { return is_copied_; }
  GPUOPS_HOST_DEVICE void lose_copies() { is_copied_ = false; }

  // What lies in `kept` and is not copied will be summed, if `sums` is set.
  template <class BracketOf>
  GPUOPS_KERNEL void plan(const KeyCodec& codec, KeyRange kept, bool sums, int brackets,
                          BracketOf bracket_of) {
    zones_ = 1;
    ends_[0] = codec.last_key();
    // Ties come last, since there may be no room for them.
    GPUOPS_ROLLED
    for (int i = -1; i < 2 * brackets; ++i) {
      const bool ties = i >= brackets;
      const Bracket bracket = i < 0 ? Bracket{kept, false, false} : bracket_of(i - ties * brackets);
      if (is_empty(bracket.keys)) continue;
      // Before key 0 comes the largest integer, where no cut is made.
      if (!ties || bracket.low_is_tied) cut_after(bracket.keys.low - !ties);
      if (!ties || bracket.high_is_tied) cut_after(bracket.keys.high - ties);
    }
    copied_ = 0;
    GPUOPS_ROLLED
    for (int i = 0; i < brackets; ++i) copied_ |= zones_within(bracket_of(i).keys);
    GPUOPS_ROLLED
    for (int i = 0; i < zones_; ++i) {
      if (is_tie(i)) copied_ &= ~(uint64_t{1} << i);
    }
    rest_ = zones_within(kept) & ~copied_;
    has_sums_ = sums;
    GPUOPS_ROLLED
    for (int i = 0; i < cuts(); ++i) changes_[i] = treatment(i) ^ treatment(i + 1);
    first_treatment_ = treatment(0);
  }

  // For the pass. A key's treatment is that of the first zone, flipped at each cut below it.
  static constexpr uint32_t kCopied = 1, kSummed = 1 << 16;
  GPUOPS_HOST_DEVICE int cuts() const { return zones_ - 1; }
  GPUOPS_HOST_DEVICE uint64_t last_key_before_cut(int i) const { return ends_[i]; }
  GPUOPS_HOST_DEVICE uint32_t first_treatment() const { return first_treatment_; }
  GPUOPS_HOST_DEVICE uint32_t change_at_cut(int i) const { return changes_[i]; }
  GPUOPS_HOST_DEVICE bool has_sums() const { return has_sums_; }

  GPUOPS_HOST_DEVICE void take(const Findings& findings, double center) {
    const int64_t elements = findings.counts[Counts::kElements];
    starts_[0] = 0;
    GPUOPS_ROLLED
    for (int i = 0; i < cuts(); ++i)
      starts_[i + 1] = elements - findings.counts[Counts::kFirst + i];
    starts_[zones_] = elements;
    is_copied_ = findings.counts[Counts::kOverflows] == 0;
    sums_ = findings.sums;
    center_ = center;
  }

  GPUOPS_HOST_DEVICE int zones() const { return zones_; }
  GPUOPS_HOST_DEVICE int64_t elements() const { return starts_[zones_]; }

  GPUOPS_HOST_DEVICE Bin zone(int i) const {
    return {keys_of(i), starts_[i], starts_[i + 1] - starts_[i]};
  }

  GPUOPS_HOST_DEVICE int zone_of_rank(int64_t rank) const {
    return partition_point(cuts(), [&](int i) { return starts_[i + 1] <= rank; });
  }

  GPUOPS_HOST_DEVICE bool is_tie(int i) const { return keys_of(i).low == ends_[i]; }
  GPUOPS_HOST_DEVICE bool is_known(int i) const {
    return is_tie(i) || (is_copied_ && (copied_ >> i & 1) != 0);
  }

  // The Moments of all but the candidates, if the pass's sums are those that `ordering` keeps.
  GPUOPS_HOST_DEVICE bool moments_of_rest(const Ordering& ordering, Moments& moments) const {
    if (!is_copied_ || ordering.center != center_) return false;
    moments = {0, 0, 0, sums_};
    GPUOPS_ROLLED
    for (int i = 0; i < zones_; ++i) {
      const Bin own = zone(i);
      if ((copied_ >> i & 1) != 0 || own.size == 0) continue;
      const bool is_summed = (rest_ >> i & 1) != 0;
      if (is_summed ? !contains(ordering.kept, own.keys)
                    : !is_empty(common(ordering.kept, own.keys))) {
        return false;
      }
      moments.elements += own.size;
      moments.count += is_summed ? own.size : 0;
      moments.below += own.keys.high < ordering.kept.low ? own.size : 0;
    }
    return true;
  }

  // The widest range of deviations around `guess` in which only known elements can lie, except at
  // its very ends. `before` counts the unknown elements that deviate less.
  GPUOPS_HOST_DEVICE Bin known_deviations(const KeyCodec& codec, const Ordering& ordering,
                                          uint64_t guess) const {
    Bin range{{0, Ordering::kLargestDeviation}, 0, 0};
    GPUOPS_ROLLED
    for (int i = 0; i < zones_; ++i) {
      const Bin own = zone(i);
      const KeyRange keys = common(own.keys, ordering.kept);
      if (is_known(i) || own.size == 0 || is_empty(keys)) continue;
      const double low = codec.value(keys.low);
      const double high = codec.value(keys.high);
      const uint64_t of_low = ordering.deviation_of(keys.low, low);
      const uint64_t of_high = ordering.deviation_of(keys.high, high);
      if (std::max(of_low, of_high) <= guess && contains(ordering.kept, own.keys)) {
        range.keys.low = std::max({range.keys.low, of_low, of_high});
        range.before += own.size;
      } else {
        const bool has_center = low <= ordering.center && ordering.center <= high;
        range.keys.high = has_center ? 0 : std::min({range.keys.high, of_low, of_high});
      }
    }
    return range;
  }

 private:
  GPUOPS_HOST_DEVICE uint32_t treatment(int i) const {
    return (copied_ >> i & 1) * kCopied + (rest_ >> i & 1) * kSummed;
  }

  GPUOPS_HOST_DEVICE KeyRange keys_of(int i) const {
    return {i == 0 ? 0 : ends_[i - 1] + 1, ends_[i]};
  }

  GPUOPS_HOST_DEVICE uint64_t zones_within(KeyRange keys) const {
    uint64_t set = 0;
    GPUOPS_ROLLED
    for (int i = 0; i < zones_; ++i) set |= uint64_t{contains(keys, keys_of(i))} << i;
    return set;
  }

  GPUOPS_HOST_DEVICE void cut_after(uint64_t key) {
    const int place = partition_point(zones_, [&](int i) { return ends_[i] < key; });
    if (place == zones_ || ends_[place] == key || cuts() == kMostCuts) return;
    GPUOPS_ROLLED
    for (int i = zones_++; i > place; --i) ends_[i] = ends_[i - 1];
    ends_[place] = key;
  }

  int zones_;
  bool is_copied_;
  bool has_sums_;
  uint32_t first_treatment_;
  uint32_t changes_[kMostCuts];
  // A bit for each zone that is copied, and for each other one that is kept.
  uint64_t copied_;
  uint64_t rest_;
  double center_;
  Sums sums_;
  uint64_t ends_[kMostCuts + 1];
  int64_t starts_[kMostCuts + 2];
};

}  // namespace gpuops
