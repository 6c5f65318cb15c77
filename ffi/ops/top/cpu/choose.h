#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "runtime/cpu/vectorize.h"
#include "runtime/error.h"
#include "solver/team_selection.h"

namespace gpuops::cpu {

// Finds the k highest of some scores. It keeps its memory from one use to the next.
template <class Key>
class Chooser {
 public:
  // Returns their places, in order.
  std::span<const int64_t> choose(std::span<const Key> scores, int64_t k) {
    require(scores.size() <= INT32_MAX, "a slice has too many groups");
    chosen_.resize(k + 1);
    if (k > 0) vectorized([&] { collect(scores, cut_of(scores, static_cast<int>(k))); });
    return std::span(chosen_).first(k);
  }

 private:
  static constexpr int kBins = 4;
  static constexpr size_t kRun = 16;

  struct OneThread {
    static int size() { return 1; }
    static int rank() { return 0; }
    static void sync() {}
    static bool holds_for_all_teams(bool own) { return own; }
    static uint32_t sum_before(uint32_t) { return 0; }
  };

  // As keys, the best first.
  struct BestFirst {
    std::span<const Key> scores;

    void count(Cut<Key> cut, int shift, uint32_t* bins) const {
      const Key span = cut.window.high - cut.window.low;
      Key ends[kBins - 1], totals[kBins - 1] = {};
      for (int i = 0; i < kBins - 1; ++i)
        ends[i] = std::min(span, (static_cast<Key>(i + 1) << shift) - 1);
      for (const Key score : scores) {
        for (int i = 0; i < kBins - 1; ++i) totals[i] += ~score - cut.window.low <= ends[i];
      }
      for (int i = 0; i < kBins; ++i)
        bins[i] = (i < kBins - 1 ? totals[i] : cut.size) - (i > 0 ? totals[i - 1] : 0);
    }

    template <class Body>
    void each_inside(Interval<Key> window, Body body) const {
      for (const Key score : scores) {
        if (~score - window.low <= window.high - window.low) body(~score);
      }
    }
  };

  static Cut<Key> cut_of(std::span<const Key> scores, int k) {
    auto hull = Interval<Key>::empty();
    for (const Key score : scores) hull = {std::min(hull.low, score), std::max(hull.high, score)};
    const OneThread team;
    alignas(16) uint32_t bins[kBins];
    const TeamSelection<Key, kBins, OneThread> selection(team, bins);
    CutSearch<Key> search{{{~hull.high, ~hull.low}, k, static_cast<int>(scores.size())}};
    selection.template settle<false>(BestFirst{scores}, search);
    return search.cut;
  }

  void collect(std::span<const Key> scores, Cut<Key> cut) {
    int64_t* next = chosen_.data();
    for (size_t first = 0; next != &chosen_.back(); first += kRun) {
      const size_t end = std::min(first + kRun, scores.size());
      if (end == first + kRun) {
        Key count = 0;
        for (const Key score : scores.subspan(first, kRun)) count += ~score <= cut.window.high;
        if (count == 0) continue;
      }
      for (size_t i = first; i < end; ++i) {
        const Key key = ~scores[i];
        const bool is_taken =
            (key - cut.window.low <= cut.window.high - cut.window.low) & (cut.rank > 0);
        cut.rank -= is_taken;
        *next = static_cast<int64_t>(i);
        next += is_taken | (key < cut.window.low);
      }
    }
  }

  std::vector<int64_t> chosen_;
};

}  // namespace gpuops::cpu
