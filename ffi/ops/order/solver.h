// Finds the statistics of a slice that is too long to sort, by passes over it.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "ops/order/clipper.h"
#include "ops/order/quantile.h"
#include "ops/order/sample_size.h"
#include "ops/order/search.h"

namespace gpuops {

// A narrow window that a sample expects some ranks in. One pass counts the keys below and inside
// it, which proves whether they are, and copies those inside to a small *store*. The search then
// reads the store instead of the slice. A wrong guess or a full store only costs time.
struct Bracket {
  uint64_t low;
  uint64_t high;
  int64_t below;
  int64_t inside;
  bool is_stored;

  GPUOPS_HOST_DEVICE bool holds(Ranks ranks) const {
    return ranks.first >= below && ranks.first + ranks.gap < below + inside;
  }

  // What overfills a store is ties at the bracket's ends. One pass without those ends then saves
  // several histograms, unless the bracket is so narrow that one would do.
  GPUOPS_HOST_DEVICE bool is_crowded() const { return !is_stored && high - low > 2048; }
};

// What an executor knows about its slice. It looks for up to kGroup quantiles at once.
template <int kGroup>
struct SelectState {
  static constexpr int kMostBrackets = kGroup;

  Clipper clipper;
  double fractions[kGroup];
  Bracket guesses[kGroup];
  // What the stores hold: each guess, less its ends if it was crowded.
  Bracket brackets[kGroup];
  Search searches[2 * kGroup];
  int64_t below_last_key;
};

// All the threads of an *executor* run this in step. An Executor has:
//   state()                       its SelectState, which only the body of `each` may change
//   each(count, body)             runs body(0) to body(count - 1), once for the executor's state
//   answers()                     whether this copy of the state is the one to write results
//   sample_size(), draw_sample()  puts a sample in store 0, and sets below_last_key from it
//   filter(ordering, count)       completes that many brackets, and sets below_last_key
//   windows(), refine(ordering, searches, count)  takes up to windows() searches one pass further
//   moments(ordering)
template <class Executor>
class Solver {
 public:
  GPUOPS_KERNEL Solver(Executor& executor, const KeyCodec& codec)
      : executor_(executor), state_(executor.state()), codec_(codec) {}

  GPUOPS_KERNEL void solve(const QuantileParameters& parameters, int64_t slice) {
    constexpr int64_t kGroup = Executor::State::kMostBrackets;
    const Ordering ordering = Ordering::by_value();
    for (int64_t first = 0; first < parameters.q.count(); first += kGroup) {
      const auto count = static_cast<int>(std::min(parameters.q.count() - first, int64_t{kGroup}));
      const auto quantile = [&](int i) {
        return Quantile(parameters, slice, first + i, state_.below_last_key);
      };
      executor_.each(count, [&](int i) {
        state_.fractions[i] = Quantile::fraction(parameters, slice, first + i);
        state_.guesses[i] = {};
      });
      if (executor_.sample_size() > 0) {
        bracket(ordering, count, codec_.type().is_float());
      } else if (first == 0 && codec_.type().is_float()) {
        executor_.filter(ordering, 0);
      }
      executor_.each(count, [&](int i) {
        const Quantile own = quantile(i);
        state_.searches[i] = own.exists() ? search_for(ordering, own.ranks(), i) : Search::found(0);
      });
      search(ordering, count);
      executor_.each(executor_.answers() ? count : 0, [&](int i) {
        quantile(i).answer(state_.searches[i].low, state_.searches[i].high);
      });
    }
  }

  // Afterwards the state's clipper tells what a sigma clip keeps.
  GPUOPS_KERNEL void solve(const ClipParameters& parameters, int64_t slice) {
    Clipper& clipper = state_.clipper;
    executor_.each(1, [&](int) {
      clipper.start(parameters);
      state_.guesses[0] = {};
    });
    while (clipper.step() != Clipper::Step::kDone) {
      const Ordering ordering = clipper.ordering();
      const bool sums = clipper.step() == Clipper::Step::kMoments;
      Moments moments{};
      if (sums) {
        moments = executor_.moments(ordering);
      } else {
        find(ordering, clipper.ranks(), parameters.length);
      }
      executor_.each(1, [&](int) {
        if (sums) {
          clipper.take(parameters, moments);
        } else {
          clipper.take(parameters, state_.searches[0].low, state_.searches[0].high);
        }
        if (ordering.by_deviation) state_.guesses[0] = {};
        if (clipper.step() == Clipper::Step::kBounds) clipper.move_bounds(parameters, slice);
        if (clipper.step() == Clipper::Step::kDone && executor_.answers()) {
          clipper.answer(parameters, slice);
        }
      });
    }
  }

 private:
  // The median moves little between rounds, so one bracket often serves them all.
  GPUOPS_KERNEL void find(const Ordering& ordering, Ranks ranks, int64_t length) {
    if (executor_.sample_size() > 0 && (ordering.by_deviation || !state_.guesses[0].holds(ranks))) {
      executor_.each(1,
                     [&](int) { state_.fractions[0] = static_cast<double>(ranks.first) / length; });
      bracket(ordering, 1, false);
    }
    executor_.each(1, [&](int) { state_.searches[0] = search_for(ordering, ranks, 0); });
    search(ordering, 1);
  }

  // Brackets the state's fractions, which are of all keys or of those below the last.
  GPUOPS_KERNEL void bracket(const Ordering& ordering, int count, bool of_numbers) {
    executor_.draw_sample();
    executor_.each(2 * count, [&](int i) {
      const auto size =
          static_cast<double>(of_numbers ? state_.below_last_key : executor_.sample_size());
      const double given = state_.fractions[i / 2];
      const double fraction = given > 0 ? std::min(given, 1.0) : 0;
      const double reach = kBracketReach * std::sqrt(size * fraction * (1 - fraction)) + 2;
      const double rank = fraction * size + (i % 2 == 0 ? -reach : reach);
      const uint64_t last = ordering.last_key(codec_);
      state_.searches[i] = rank < 0 ? Search::found(0)
                           : rank >= size
                               ? Search::found(last - of_numbers)
                               : Search::within(0, last, {static_cast<int64_t>(rank), 0}, 0);
    });
    search(ordering, 2 * count);
    GPUOPS_ROLLED
    for (const bool trims : {false, true}) {
      executor_.each(count, [&](int i) {
        const int ends = trims && state_.guesses[i].is_crowded();
        state_.brackets[i] = {state_.searches[2 * i].low + ends,
                              state_.searches[2 * i + 1].low - ends, 0, 0, false};
      });
      executor_.filter(ordering, count);
      if (trims) return;
      executor_.each(count, [&](int i) { state_.guesses[i] = state_.brackets[i]; });
      if (!is_any_crowded(count)) return;
    }
  }

  GPUOPS_KERNEL bool is_any_crowded(int count) const {
    bool crowded = false;
    GPUOPS_ROLLED
    for (int i = 0; i < count; ++i) crowded |= state_.guesses[i].is_crowded();
    return crowded;
  }

  GPUOPS_KERNEL Search search_for(const Ordering& ordering, Ranks ranks, int index) const {
    const Bracket& guess = state_.guesses[index];
    if (!guess.holds(ranks)) return Search::within(0, ordering.last_key(codec_), ranks);
    const Bracket& inner = state_.brackets[index];
    if (inner.holds(ranks)) {
      return Search::within(inner.low, inner.high, {ranks.first - inner.below, ranks.gap},
                            inner.is_stored ? index : int{Search::kWholeSlice});
    }
    // One rank or both are among the ties at an end.
    if (ranks.first + ranks.gap < inner.below) return Search::found(guess.low);
    if (ranks.first >= inner.below + inner.inside) return Search::found(guess.high);
    return Search::around(ranks.first < inner.below ? guess.low : inner.high);
  }

  GPUOPS_KERNEL void search(const Ordering& ordering, int count) {
    for (int first = 0; first < count;) {
      if (state_.searches[first].is_done()) {
        ++first;
      } else {
        executor_.refine(ordering, state_.searches + first,
                         std::min(count - first, executor_.windows()));
      }
    }
  }

  Executor& executor_;
  typename Executor::State& state_;
  const KeyCodec& codec_;
};

}  // namespace gpuops
