// Answers a question about a slice that is too long to sort, by passes over it.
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

  GPUOPS_SHARED bool holds(Ranks ranks) const {
    return ranks.first >= below && ranks.first + ranks.gap < below + inside;
  }

  // What overfills a store is ties at the bracket's ends. One pass without those ends then saves
  // several histograms, unless the bracket is so narrow that one would do.
  GPUOPS_SHARED bool is_crowded() const { return !is_stored && high - low > 2048; }
};

// What a team knows about its slice. It looks for up to kGroup quantiles at once.
template <int kGroup>
struct Notes {
  static constexpr int kMostBrackets = kGroup;

  Clipper clipper;
  double fractions[kGroup];
  Bracket guesses[kGroup];
  // What the stores hold: each guess, less its ends if it was crowded.
  Bracket brackets[kGroup];
  Search searches[2 * kGroup];
  int64_t below_last_key;
};

// All the threads of a *team* run this in step. A Team has:
//   notes()                       its Notes, which only the body of `each` may change
//   each(count, body)             runs body(0) to body(count - 1), once for the team's notes
//   answers()                     whether this copy of the notes is the one to write results
//   sample_size(), draw_sample()  puts a sample in store 0, and sets below_last_key from it
//   survey(view, count)           completes that many brackets, and sets below_last_key
//   windows(), refine(view, searches, count)  takes up to windows() searches one pass further
//   moments(view)
template <class Team>
class Solver {
 public:
  GPUOPS_KERNEL Solver(Team& team, const Question& question, int64_t slice)
      : team_(team), notes_(team.notes()), question_(question), slice_(slice) {}

  // Afterwards the notes' clipper tells what a sigma clip keeps.
  GPUOPS_KERNEL void solve() { question_.statistic == Statistic::kQuantile ? quantiles() : clip(); }

 private:
  GPUOPS_KERNEL void quantiles() {
    constexpr int64_t kGroup = Team::OwnNotes::kMostBrackets;
    const View view = View::by_value();
    for (int64_t first = 0; first < question_.q.count(); first += kGroup) {
      const auto count = static_cast<int>(std::min(question_.q.count() - first, int64_t{kGroup}));
      const auto quantile = [&](int i) {
        return Quantile(question_, slice_, first + i, notes_.below_last_key);
      };
      team_.each(count, [&](int i) {
        notes_.fractions[i] = Quantile::fraction(question_, slice_, first + i);
        notes_.guesses[i] = {};
      });
      if (team_.sample_size() > 0) {
        bracket(view, count, question_.scale.type().is_float());
      } else if (first == 0 && question_.scale.type().is_float()) {
        team_.survey(view, 0);
      }
      team_.each(count, [&](int i) {
        const Quantile own = quantile(i);
        notes_.searches[i] = own.exists() ? search_for(view, own.ranks(), i) : Search::found(0);
      });
      search(view, count);
      team_.each(team_.answers() ? count : 0, [&](int i) {
        quantile(i).answer(notes_.searches[i].low, notes_.searches[i].high);
      });
    }
  }

  GPUOPS_KERNEL void clip() {
    Clipper& clipper = notes_.clipper;
    team_.each(1, [&](int) {
      clipper.start(question_);
      notes_.guesses[0] = {};
    });
    while (clipper.step() != Clipper::Step::kDone) {
      const View view = clipper.view();
      const bool sums = clipper.step() == Clipper::Step::kMoments;
      Moments moments{};
      if (sums) {
        moments = team_.moments(view);
      } else {
        find(view, clipper.ranks());
      }
      team_.each(1, [&](int) {
        if (sums) {
          clipper.take(question_, moments);
        } else {
          clipper.take(question_, notes_.searches[0].low, notes_.searches[0].high);
        }
        if (view.by_deviation) notes_.guesses[0] = {};
        if (clipper.step() == Clipper::Step::kBounds) clipper.move_bounds(question_, slice_);
        if (clipper.step() == Clipper::Step::kDone && team_.answers()) {
          clipper.answer(question_, slice_);
        }
      });
    }
  }

  // The median moves little between rounds, so one bracket often serves them all.
  GPUOPS_KERNEL void find(const View& view, Ranks ranks) {
    if (team_.sample_size() > 0 && (view.by_deviation || !notes_.guesses[0].holds(ranks))) {
      team_.each(1, [&](int) {
        notes_.fractions[0] = static_cast<double>(ranks.first) / question_.length;
      });
      bracket(view, 1, false);
    }
    team_.each(1, [&](int) { notes_.searches[0] = search_for(view, ranks, 0); });
    search(view, 1);
  }

  // Brackets the notes' fractions, which are of all keys or of those below the last.
  GPUOPS_KERNEL void bracket(const View& view, int count, bool of_numbers) {
    team_.draw_sample();
    team_.each(2 * count, [&](int i) {
      const auto size =
          static_cast<double>(of_numbers ? notes_.below_last_key : team_.sample_size());
      const double given = notes_.fractions[i / 2];
      const double fraction = given > 0 ? std::min(given, 1.0) : 0;
      const double reach = kBracketReach * std::sqrt(size * fraction * (1 - fraction)) + 2;
      const double rank = fraction * size + (i % 2 == 0 ? -reach : reach);
      const uint64_t last = view.last_key(question_.scale);
      notes_.searches[i] = rank < 0 ? Search::found(0)
                           : rank >= size
                               ? Search::found(last - of_numbers)
                               : Search::within(0, last, {static_cast<int64_t>(rank), 0}, 0);
    });
    search(view, 2 * count);
    GPUOPS_ROLLED
    for (const bool trims : {false, true}) {
      team_.each(count, [&](int i) {
        const int ends = trims && notes_.guesses[i].is_crowded();
        notes_.brackets[i] = {notes_.searches[2 * i].low + ends,
                              notes_.searches[2 * i + 1].low - ends, 0, 0, false};
      });
      team_.survey(view, count);
      if (trims) return;
      team_.each(count, [&](int i) { notes_.guesses[i] = notes_.brackets[i]; });
      if (!is_any_crowded(count)) return;
    }
  }

  GPUOPS_KERNEL bool is_any_crowded(int count) const {
    bool crowded = false;
    GPUOPS_ROLLED
    for (int i = 0; i < count; ++i) crowded |= notes_.guesses[i].is_crowded();
    return crowded;
  }

  GPUOPS_KERNEL Search search_for(const View& view, Ranks ranks, int index) const {
    const Bracket& guess = notes_.guesses[index];
    if (!guess.holds(ranks)) return Search::within(0, view.last_key(question_.scale), ranks);
    const Bracket& inner = notes_.brackets[index];
    if (inner.holds(ranks)) {
      return Search::within(inner.low, inner.high, {ranks.first - inner.below, ranks.gap},
                            inner.is_stored ? index : int{Search::kWholeSlice});
    }
    // One rank or both are among the ties at an end.
    if (ranks.first + ranks.gap < inner.below) return Search::found(guess.low);
    if (ranks.first >= inner.below + inner.inside) return Search::found(guess.high);
    return Search::around(ranks.first < inner.below ? guess.low : inner.high);
  }

  GPUOPS_KERNEL void search(const View& view, int count) {
    for (int first = 0; first < count;) {
      if (notes_.searches[first].is_done()) {
        ++first;
      } else {
        team_.refine(view, notes_.searches + first, std::min(count - first, team_.windows()));
      }
    }
  }

  Team& team_;
  typename Team::OwnNotes& notes_;
  const Question& question_;
  int64_t slice_;
};

}  // namespace gpuops
