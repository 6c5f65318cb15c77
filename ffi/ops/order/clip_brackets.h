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
  }

  // A clip that goes on for long, and loses few values a round, would take quadratic time with a
  // fixed share of candidates. The square root balances the rounds against the new partitions.
  // So few must be placed by the slice itself, not by a sample. Zero means that this is not such a
  // clip.
  GPUOPS_HOST_DEVICE static int64_t exact_reach(const Task& task, const Clipper& clipper) {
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
  GPUOPS_HOST_DEVICE int64_t place(const Task& task, const Clipper& clipper, int64_t total) {
    const bool by_deviation = clipper.step() == Clipper::Step::kDeviation;
    total_ = total;
    tail_ = exact_reach(task, clipper);
    if (tail_ > 0) {
      // A sample's brackets would be far too wide.
      if (!is_exact_) reset();
      is_exact_ = true;
      reach_ = by_deviation ? 2 * tail_ : tail_;
      return tail_ / 4;
    }
    const double error = sample_reach(total, 0.5);
    const auto size = static_cast<double>(total);
    const auto length = static_cast<double>(task.parameters.length);
    // Each tail has room for what the next rounds may lose, and the middle moves by half of that.
    const bool has_deviations = task.parameters.spreads_by_mad;
    const double room = size * static_cast<double>(task.budget.candidates) / length;
    const double spare = room / kCandidateMargin - (has_deviations ? 4 : 2) * error;
    const double wanted =
        std::max(double{kUsualTail}, 2 * static_cast<double>(clipper.loss()) / length);
    const double tail = std::min(wanted * size, std::max(spare, 0.0) / (has_deviations ? 5 : 3));
    tail_ = task.parameters.clips ? static_cast<int64_t>(tail) : 0;
    reach_ = static_cast<int64_t>(error) + (by_deviation ? tail_ : tail_ / 2);
    return sample_tolerance(total);
  }

  // The first two are the middle's, which may lie beyond the ends.
  GPUOPS_HOST_DEVICE int64_t rank(int i) const {
    if (i < 2) return total_ / 2 + (i == 0 ? -reach_ : reach_);
    return i == 2 ? tail_ : total_ - 1 - tail_;
  }

  // After the search for those ranks.
  GPUOPS_HOST_DEVICE void take(const Task& task, const Search<true>& search, Clipper& clipper) {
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
      return;
    }
    brackets_[0] = middle;
    brackets_[1] = brackets_[2] = {KeyRange::empty(), false, false};
    if (total_ == 0 || !task.parameters.clips) return;
    // The tails stop short of their bins, which may be full of ties.
    const KeyRange core = search.bracket(rank(2), rank(3), total_, kept).keys;
    if (core.low > kept.low) brackets_[1].keys = {kept.low, core.low - 1};
    if (core.high < kept.high) brackets_[2].keys = {core.high + 1, kept.high};
    if (rank(0) < 0) return;
    clipper.expect(codec.value(middle.keys.low),
                   (codec.value(core.high) - codec.value(core.low)) / 8);
  }

  GPUOPS_HOST_DEVICE Bracket within(KeyRange kept, int i) const {
    return {common(brackets_[i].keys, kept), brackets_[i].low_is_tied, brackets_[i].high_is_tied};
  }

  GPUOPS_HOST_DEVICE bool has_deviations() const { return has_deviations_; }
  // One in the middle of their brackets.
  GPUOPS_HOST_DEVICE uint64_t deviation() const { return deviation_; }

 private:
  static constexpr int kManyRounds = 16;
  static constexpr double kUsualTail = 0.02;

  Bracket brackets_[kCount];
  int64_t total_;
  int64_t tail_;
  int64_t reach_;
  uint64_t deviation_;
  bool has_deviations_;
  bool is_exact_;
};

}  // namespace gpuops
