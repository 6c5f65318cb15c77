#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "ops/order/clipper.h"
#include "solver/search.h"
#include "solver/solver.h"

namespace gpuops {

// Chooses what a sigma clip copies: both tails, the middle, and for mad_std the keys at that
// distance to each side. As long as the bounds and medians stay within those, a round reads only
// the candidates.
class ClipBrackets {
 public:
  using Task = gpuops::Task<ClipParameters>;
  static constexpr int kCount = 5;

  GPUOPS_HOST_DEVICE void reset() {
    GPUOPS_ROLLED
    for (Bracket& bracket : brackets_) bracket = {KeyRange::empty(), false, false};
    has_deviations_ = is_exact_ = false;
    core_ = KeyRange::empty();
    lean_ = 0;
  }

  // A clip that goes on for long, and loses few values a round, would take quadratic time with a
  // fixed share of candidates. The square root balances the rounds against the new partitions.
  // So few must be placed by the slice itself, not by a sample. Zero means that this is not such a
  // clip.
  GPUOPS_HOST_DEVICE static int64_t exact_reach(const Task& task,
                                                const Clipper<uint64_t>& clipper) {
    if (clipper.rounds() < kManyRounds) return 0;
    const auto loss = static_cast<double>(std::max<int64_t>(clipper.loss(), 1));
    const auto reach =
        static_cast<int64_t>(std::sqrt(static_cast<double>(task.parameters.length) * loss));
    return kMostReaches * reach <= task.budget.candidates ? reach : 0;
  }

  // The candidates of exact brackets are fewer than this many reaches.
  static constexpr int kMostReaches = 12;

  // Places the ranks among the `total` survivors of a sample or of the slice, and returns the
  // search's tolerance.
  GPUOPS_HOST_DEVICE int64_t place(const Task& task, const Clipper<uint64_t>& clipper,
                                   int64_t total) {
    const bool by_deviation = clipper.step() == ClipStep::kDeviation;
    total_ = total;
    if (const int64_t reach = exact_reach(task, clipper); reach > 0) {
      // A sample's brackets would be far too wide.
      if (!is_exact_) reset();
      is_exact_ = true;
      tails_ = {reach, reach};
      reaches_.low = reaches_.high = by_deviation ? 2 * reach : reach;
      return reach / 4;
    }
    if (!is_empty(core_) && may_lean(task)) {
      const KeyRange kept = clipper.kept();
      lean_ = (kept.high < core_.high) - (kept.low > core_.low);
    }
    const double error = sample_reach(total, 0.5);
    const double both = task.parameters.clips ? both_tails(task, clipper, error) : 0;
    const auto high = static_cast<int64_t>(both * (0.5 + kLean * lean_));
    tails_ = {static_cast<int64_t>(both) - high, high};
    const auto reach = [&](int64_t tail) {
      return static_cast<int64_t>(error + (by_deviation ? both : static_cast<double>(tail)) / 2);
    };
    reaches_ = {reach(tails_.high), reach(tails_.low)};
    return sample_tolerance(total);
  }

  // The first two are the middle's, which may lie beyond the ends.
  GPUOPS_HOST_DEVICE int64_t rank(int i) const {
    if (i < 2) return total_ / 2 + (i == 0 ? -reaches_.low : reaches_.high);
    return i == 2 ? tails_.low : total_ - 1 - tails_.high;
  }

  // After the search for those ranks. Returns false if they must be placed again.
  GPUOPS_HOST_DEVICE bool take(const Task& task, const Search<true>& search,
                               Clipper<uint64_t>& clipper) {
    const KeyCodec& codec = task.parameters.codec;
    const Ordering ordering = clipper.ordering();
    const KeyRange kept = ordering.kept;
    const Bracket middle =
        search.bracket(rank(0), rank(1), total_,
                       ordering.by_deviation ? KeyRange{0, Ordering::kLargestDeviation} : kept);
    if (ordering.by_deviation) {
      const auto near = std::bit_cast<double>(middle.keys.low);
      const auto far = std::bit_cast<double>(middle.keys.high);
      brackets_[3] = {codec.between(ordering.center - far, ordering.center - near),
                      middle.high_is_tied, middle.low_is_tied};
      brackets_[4] = {codec.between(ordering.center + near, ordering.center + far),
                      middle.low_is_tied, middle.high_is_tied};
      deviation_ = middle.keys.low + (middle.keys.high - middle.keys.low) / 2;
      has_deviations_ = true;
      return true;
    }
    brackets_[0] = middle;
    brackets_[1] = brackets_[2] = {KeyRange::empty(), false, false};
    if (total_ == 0 || !task.parameters.clips) return true;
    // The tails stop short of their bins, which may be full of ties.
    const KeyRange core = search.bracket(rank(2), rank(3), total_, kept).keys;
    if (core.low > kept.low) brackets_[1].keys = {kept.low, core.low - 1};
    if (core.high < kept.high) brackets_[2].keys = {core.high + 1, kept.high};
    const double center = codec.value(middle.keys.low);
    const double below = center - codec.value(core.low);
    const double above = codec.value(core.high) - center;
    if (rank(0) >= 0) clipper.expect(center, (below + above) / 8);
    if (is_empty(core_) && lean_ == 0 && !is_exact_ && may_lean(task)) {
      lean_ = (above > kSkew * below) - (below > kSkew * above);
      if (lean_ != 0) return false;
    }
    core_ = core;
    return true;
  }

  // Whether tails like the last would hold what three more rounds lose.
  GPUOPS_HOST_DEVICE bool would_last(const Task& task, const Clipper<uint64_t>& clipper) const {
    const int64_t most = task.parameters.most_rounds;
    const double share =
        static_cast<double>(tails_.low + tails_.high) / static_cast<double>(total_);
    return (most == 0 || clipper.rounds() + 2 <= most) &&
           share * static_cast<double>(task.parameters.length) >=
               2 * static_cast<double>(clipper.loss());
  }

  GPUOPS_HOST_DEVICE Bracket within(KeyRange kept, int i) const {
    return {common(brackets_[i].keys, kept), brackets_[i].low_is_tied, brackets_[i].high_is_tied};
  }

  GPUOPS_HOST_DEVICE bool leans() const { return lean_ != 0; }
  GPUOPS_HOST_DEVICE bool has_deviations() const { return has_deviations_; }
  // One in the middle of their brackets.
  GPUOPS_HOST_DEVICE uint64_t deviation() const { return deviation_; }

 private:
  static constexpr int kManyRounds = 16;
  // Shares of the slice, for both tails. A pass over deviations costs more for each candidate.
  static constexpr double kUsualTails = 0.04, kTailsByDeviation = 0.025, kLeaningTails = 0.22;
  // Skewed data, such as an image with bright sources, loses much on one side and little on the
  // other. So the tails *lean* to that side if it is this much longer, or has alone been cut
  // through.
  static constexpr double kSkew = 2.5;
  static constexpr double kLean = 0.45;

  GPUOPS_HOST_DEVICE static bool may_lean(const Task& task) {
    return !task.parameters.spreads_by_mad && task.parameters.most_rounds != 1;
  }

  // In ranks of the sample. They have room for what the next rounds may lose, and the middle moves
  // by half of that.
  GPUOPS_HOST_DEVICE double both_tails(const Task& task, const Clipper<uint64_t>& clipper,
                                       double error) const {
    const auto size = static_cast<double>(total_);
    const auto length = static_cast<double>(task.parameters.length);
    const double room =
        size * static_cast<double>(task.budget.candidates) / length / kCandidateMargin;
    if (task.parameters.spreads_by_mad)
      return std::min(kTailsByDeviation * size, std::max(room - 4 * error, 0.0) / 2.5);
    const double wanted = std::max(lean_ != 0 ? +kLeaningTails : +kUsualTails,
                                   4 * static_cast<double>(clipper.loss()) / length);
    return std::min(wanted * size, std::max(room - 2 * error, 0.0) / 1.5);
  }

  Bracket brackets_[kCount];
  int64_t total_;
  // In ranks, at each end and to each side of the middle.
  Interval<int64_t> tails_, reaches_;
  KeyRange core_;  // What lay between the last tails.
  int lean_;
  uint64_t deviation_;
  bool has_deviations_;
  bool is_exact_;
};

}  // namespace gpuops
