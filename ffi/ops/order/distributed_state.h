#pragma once

#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/quantile.h"
#include "ops/order/search.h"

namespace gpuops {

// What the shards of a slice add up in one pass, as doubles so that one all-reduce carries it. It
// is either two histograms and the number of keys below the last, or the Moments of some parts.
struct TallyShape {
  int bin_bits;

  GPUOPS_SHARED int bins() const { return 1 << bin_bits; }
  GPUOPS_SHARED int count_word() const { return 2 * bins(); }
  GPUOPS_SHARED int words() const { return 2 * bins() + 1; }
  GPUOPS_SHARED int most_parts() const { return words() / Moments::kWords; }
};

// The progress of one question about one slice that is spread over devices. It is the state of an
// XLA loop, starts as zeros, and is the same on every device.
class Relay {
 public:
  GPUOPS_SHARED bool wants_moments() const { return clipper_.step() == Clipper::Step::kMoments; }
  GPUOPS_SHARED bool is_done() const {
    return !wants_moments() && searches_[0].is_done() && searches_[1].is_done();
  }
  GPUOPS_SHARED View view() const { return clipper_.view(); }

  // Each of the two ranks has a search of its own, since the keys on either side of a split could
  // not be added up. While they have one window, they share the first histogram.
  GPUOPS_SHARED const Search& search(int index) const { return searches_[index]; }
  GPUOPS_SHARED int histograms() const { return searches_[0].low == searches_[1].low ? 1 : 2; }

  // Takes the sum of the last pass's tallies, and answers if that was the last one needed.
  GPUOPS_SHARED void advance(const Question& question, int64_t task, TallyShape shape,
                             const double* tally) {
    if (question.statistic == Statistic::kQuantile) {
      advance_quantile(question, task, shape, tally);
    } else {
      advance_clip(question, task, shape, tally);
    }
    ++passes_;
  }

 private:
  GPUOPS_SHARED void advance_quantile(const Question& question, int64_t task, TallyShape shape,
                                      const double* tally) {
    // The first histogram does not depend on the ranks, so its pass can count the NaNs too.
    if (passes_ == 0) return start_searches(question, {});
    if (passes_ == 1) below_last_key_ = static_cast<int64_t>(tally[shape.count_word()]);
    const int64_t count = question.q.count();
    const Quantile quantile(question, task / count, task % count, below_last_key_);
    if (passes_ == 1 && quantile.exists()) start_searches(question, quantile.ranks());
    if (!quantile.exists()) searches_[0] = searches_[1] = Search::found(0);
    narrow(shape, tally);
    if (is_done()) quantile.answer(searches_[0].low, searches_[1].low);
  }

  GPUOPS_SHARED void advance_clip(const Question& question, int64_t slice, TallyShape shape,
                                  const double* tally) {
    if (passes_ == 0) {
      clipper_.start(question);
    } else if (wants_moments()) {
      Moments total{};
      for (int part = 0; part < shape.most_parts(); ++part, tally += Moments::kWords) {
        total = total + Moments{tally[0], tally[1], tally[2], tally[3]};
      }
      clipper_.take(question, total);
    } else if (!is_done()) {
      narrow(shape, tally);
      if (!is_done()) return;
      clipper_.take(question, searches_[0].low, searches_[1].low);
    }
    if (clipper_.step() == Clipper::Step::kBounds) clipper_.move_bounds(question, slice);
    if (clipper_.step() == Clipper::Step::kDone) return clipper_.answer(question, slice);
    if (!wants_moments()) start_searches(question, clipper_.ranks());
  }

  GPUOPS_SHARED void start_searches(const Question& question, Ranks ranks) {
    const uint64_t last = view().last_key(question.scale);
    searches_[0] = Search::within(0, last, {ranks.first, 0});
    searches_[1] = Search::within(0, last, {ranks.first + ranks.gap, 0});
  }

  // Both windows are always equally wide, so both searches end together.
  GPUOPS_SHARED void narrow(TallyShape shape, const double* tally) {
    if (is_done()) return;
    const double* second = histograms() == 1 ? tally : tally + shape.bins();
    searches_[0].narrow(shape.bin_bits, tally, false);
    searches_[1].narrow(shape.bin_bits, second, false);
  }

  int64_t passes_;
  int64_t below_last_key_;
  Clipper clipper_;
  Search searches_[2];
};

}  // namespace gpuops
