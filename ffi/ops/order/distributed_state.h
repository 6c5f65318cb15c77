#pragma once

#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/quantile.h"
#include "ops/order/search.h"

namespace gpuops {

// What the shards of a slice add up in one pass, as doubles so that one all-reduce carries it. It
// is either two histograms and the number of keys below the last, or the Moments of some parts.
struct HistogramShape {
  int bin_bits;

  GPUOPS_HOST_DEVICE int bins() const { return 1 << bin_bits; }
  GPUOPS_HOST_DEVICE int count_word() const { return 2 * bins(); }
  GPUOPS_HOST_DEVICE int words() const { return 2 * bins() + 1; }
  GPUOPS_HOST_DEVICE int most_parts() const { return words() / Moments::kWords; }
};

// The progress of one statistic of one slice that is spread over devices. It is the state of an
// XLA loop, starts as zeros, and is the same on every device.
class DistributedState {
 public:
  GPUOPS_HOST_DEVICE bool wants_moments() const {
    return clipper_.step() == Clipper::Step::kMoments;
  }
  GPUOPS_HOST_DEVICE bool is_done() const {
    return !wants_moments() && searches_[0].is_done() && searches_[1].is_done();
  }
  GPUOPS_HOST_DEVICE Ordering ordering() const { return clipper_.ordering(); }

  // Each of the two ranks has a search of its own, since the keys on either side of a split could
  // not be added up. While they have one window, they share the first histogram.
  GPUOPS_HOST_DEVICE const Search& search(int index) const { return searches_[index]; }
  GPUOPS_HOST_DEVICE int histograms() const { return searches_[0].low == searches_[1].low ? 1 : 2; }

  // Both take the sum of the last pass's histograms, and write the results if that was the last.
  GPUOPS_HOST_DEVICE void advance(const QuantileParameters& parameters, int64_t task,
                                  HistogramShape shape, const double* histogram) {
    const int64_t pass = passes_++;
    // The first histogram does not depend on the ranks, so its pass can count the NaNs too.
    if (pass == 0) return start_searches(parameters.codec, {});
    if (pass == 1) below_last_key_ = static_cast<int64_t>(histogram[shape.count_word()]);
    const int64_t count = parameters.q.count();
    const Quantile quantile(parameters, task / count, task % count, below_last_key_);
    if (pass == 1 && quantile.exists()) start_searches(parameters.codec, quantile.ranks());
    if (!quantile.exists()) searches_[0] = searches_[1] = Search::found(0);
    narrow(shape, histogram);
    if (is_done()) quantile.answer(searches_[0].low, searches_[1].low);
  }

  GPUOPS_HOST_DEVICE void advance(const ClipParameters& parameters, int64_t slice,
                                  HistogramShape shape, const double* histogram) {
    if (passes_++ == 0) {
      clipper_.start(parameters);
    } else if (wants_moments()) {
      Moments total{};
      for (int part = 0; part < shape.most_parts(); ++part, histogram += Moments::kWords) {
        total = total + Moments{histogram[0], histogram[1], histogram[2], histogram[3]};
      }
      clipper_.take(parameters, total);
    } else if (!is_done()) {
      narrow(shape, histogram);
      if (!is_done()) return;
      clipper_.take(parameters, searches_[0].low, searches_[1].low);
    }
    if (clipper_.step() == Clipper::Step::kBounds) clipper_.move_bounds(parameters, slice);
    if (clipper_.step() == Clipper::Step::kDone) return clipper_.answer(parameters, slice);
    if (!wants_moments()) start_searches(parameters.codec, clipper_.ranks());
  }

 private:
  GPUOPS_HOST_DEVICE void start_searches(const KeyCodec& codec, Ranks ranks) {
    const uint64_t last = ordering().last_key(codec);
    searches_[0] = Search::within(0, last, {ranks.first, 0});
    searches_[1] = Search::within(0, last, {ranks.first + ranks.gap, 0});
  }

  // Both windows are always equally wide, so both searches end together.
  GPUOPS_HOST_DEVICE void narrow(HistogramShape shape, const double* histogram) {
    if (is_done()) return;
    const double* second = histograms() == 1 ? histogram : histogram + shape.bins();
    searches_[0].narrow(shape.bin_bits, histogram, false);
    searches_[1].narrow(shape.bin_bits, second, false);
  }

  int64_t passes_;
  int64_t below_last_key_;
  Clipper clipper_;
  Search searches_[2];
};

}  // namespace gpuops
