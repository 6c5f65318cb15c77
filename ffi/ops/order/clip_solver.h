#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "ops/order/byte_counts.h"
#include "ops/order/clip_brackets.h"
#include "ops/order/clipper.h"
#include "solver/search.h"
#include "solver/solver.h"

namespace gpuops {

// Tells a Clipper what it needs to know, each time from the least data that will do: the table of
// the last median's neighbours, the candidates, or the slice.
template <bool kHasCandidates>
class Solver<ClipParameters, kHasCandidates> {
 public:
  using Task = gpuops::Task<ClipParameters>;

  GPUOPS_HOST_DEVICE void reset(const Budget& budget) {
    stage_ = Stage::kStart;
    table_size_ = 0;
    search_.reset(budget);
    if constexpr (kHasCandidates) {
      copies_.brackets.reset();
      copies_.overflows = 0;
      copies_.reads = copies_.last_read = 0;
      copies_.start_round();
    }
  }

  GPUOPS_HOST_DEVICE Search<kHasCandidates>& search() { return search_; }

  template <class Team>
  GPUOPS_KERNEL void aim(const Team& team, const Task& task, const Findings& findings,
                         int64_t total) {
    if (stage_ == Stage::kByteCounts) {
      ByteCounts(search_.selection.table()).fill(team, findings.counts);
      return once(team, [&] { search_.selection.give_up(); });
    }
    if constexpr (kHasCandidates) {
      if (stage_ == Stage::kBrackets) {
        once(team, [&] { search_.tolerance = copies_.brackets.place(task, clipper_, total); });
        const int ranks = search_.pass.ordering.by_deviation ? 2 : 4;
        return search_.selection.aim(team, total == 0 ? 0 : ranks, [&](int i) {
          return search_.clamped(copies_.brackets.rank(i), total);
        });
      }
    }
    once(team, [&] {
      const Ranks ranks = clipper_.ranks();
      search_.selection.aim(ranks, before_);
      if (ranks[0] < before_ || ranks[1] - before_ >= total) search_.selection.give_up();
    });
  }

  template <class Team>
  GPUOPS_KERNEL void proceed(const Team& team, const Task& task, const Findings& findings) {
    once(team, [&] {
      if (take(task, findings)) return;
      search_.pass.kind = Pass::Kind::kNone;
      GPUOPS_ROLLED
      while (clipper_.step() != ClipStep::kDone && !requests_pass(task)) {
      }
      if (clipper_.step() == ClipStep::kDone && task.answers) {
        clipper_.answer(task.parameters, task.slice, kept());
      }
    });
  }

 private:
  enum class Stage : uint8_t { kStart, kByteCounts, kMoments, kBrackets, kPartition, kSearch };
  using Source = Pass::Source;

  struct Copies {
    // Where a sample's brackets do not fit, another's will hardly do better.
    static constexpr int kMostOverflows = 2;

    ClipBrackets brackets;
    Moments rest;
    // The elements that the rounds have summed since the last partition, and the last of them
    // alone.
    int64_t reads, last_read;
    int overflows;
    // Whether this round has bracketed its values or its deviations, and has failed to find the
    // latter among the candidates.
    bool has_values, has_deviations, has_missed;

    GPUOPS_HOST_DEVICE void start_round() { has_values = has_deviations = has_missed = false; }
  };

  GPUOPS_HOST_DEVICE KeyRange kept() const { return clipper_.kept(); }

  // Returns whether that has led to another pass.
  GPUOPS_KERNEL bool take(const Task& task, const Findings& findings) {
    const Pass& pass = search_.pass;
    if (stage_ == Stage::kStart) clipper_.start(task.parameters.usable, 0);
    if (stage_ == Stage::kStart && ByteCounts::suit(task.parameters, task.budget)) {
      search_.start(task.parameters.codec, Ordering::by_value(), {0, UINT8_MAX}, Source::kSlice);
      stage_ = Stage::kByteCounts;
      return true;
    }
    if (stage_ == Stage::kSearch) take_search(task);
    if (stage_ == Stage::kMoments) {
      const Counts& counts = findings.counts;
      Moments moments{counts[Counts::kElements], counts[Counts::kBelow], counts[Counts::kKept],
                      findings.sums};
      if constexpr (kHasCandidates) {
        copies_.last_read = moments.elements;
        copies_.reads += moments.elements;
        if (pass.source == Source::kCandidates) moments = copies_.rest + moments;
      }
      clipper_.take(task.parameters, moments);
    }
    if constexpr (kHasCandidates) {
      Partition& partition = search_.candidates.partition;
      if (stage_ == Stage::kPartition) {
        partition.take(findings, pass.ordering.center);
        copies_.overflows += !partition.is_copied();
        copies_.reads = 0;
        copies_.has_missed = false;
      }
      if (stage_ == Stage::kBrackets) {
        if (!copies_.brackets.take(task, search_, clipper_)) {
          search_.start(task.parameters.codec, pass.ordering, kept(), Source::kNewSample);
          // That would be the same sample again.
          search_.pass.source = Source::kCandidates;
          search_.gathers = false;
          return true;
        }
        partition.plan(task.parameters.codec, kept(), task.parameters.clips, ClipBrackets::kCount,
                       [&](int i) { return copies_.brackets.within(kept(), i); });
        search_.request(Pass::Kind::kPartition, Source::kSlice, clipper_.summing(),
                        partition.cuts());
        stage_ = Stage::kPartition;
        return true;
      }
    }
    return false;
  }

  GPUOPS_HOST_DEVICE void take_search(const Task& task) {
    const Selection& selection = search_.selection;
    const Ordering& ordering = search_.pass.ordering;
    if (search_.has_gathered || (!ordering.by_deviation && selection.windows().count == 1)) {
      table_rank_ = selection.table_rank();
      table_size_ = ordering.by_deviation ? 0 : selection.inside();
      table_is_tie_ = !search_.has_gathered;
      tie_ = selection.target(0).bin.keys.low;
    }
    if constexpr (kHasCandidates) {
      if (selection.targets() == 0 ||
          (ordering.least_deviation > 0 &&
           selection.target(0).bin.keys.low == ordering.least_deviation)) {
        copies_.has_missed = true;
        return;
      }
    }
    take_keys(task);
  }

  GPUOPS_HOST_DEVICE void take_keys(const Task& task) {
    const Selection& selection = search_.selection;
    take_keys(task, selection.target(0).bin.keys.low, selection.target(1).bin.keys.low);
  }

  GPUOPS_HOST_DEVICE void take_keys(const Task& task, uint64_t first, uint64_t second) {
    const auto value = [&](uint64_t key) {
      return clipper_.step() == ClipStep::kDeviation ? std::bit_cast<double>(key)
                                                     : task.parameters.codec.value(key);
    };
    clipper_.take(task.parameters, value(first), value(second));
  }

  // Takes the clipper one step further, or asks for a pass.
  GPUOPS_KERNEL bool requests_pass(const Task& task) {
    const KeyCodec& codec = task.parameters.codec;
    const ClipStep step = clipper_.step();
    if (step == ClipStep::kBounds) {
      clipper_.move_bounds(task.parameters, task.parameters.sigmas(task.slice),
                           [&](double lower, double upper) {
                             return common(task.parameters.usable, codec.between(lower, upper));
                           });
      if constexpr (kHasCandidates) copies_.start_round();
      return false;
    }
    const Ranks ranks = clipper_.ranks();
    if (stage_ == Stage::kByteCounts) {
      const ByteCounts counts(search_.selection.table());
      step == ClipStep::kMoments
          ? clipper_.take(task.parameters, counts.moments(codec, clipper_.summing()))
          : take_keys(task, counts.key_of(ranks[0]), counts.key_of(ranks[1]));
      return false;
    }
    if (step == ClipStep::kMedian && table_size_ > 0 && ranks[0] >= table_rank_ &&
        ranks[1] < table_rank_ + table_size_) {
      const auto key = [&](int i) {
        return table_is_tie_ ? tie_ : search_.selection.table()[ranks[i] - table_rank_];
      };
      take_keys(task, key(0), key(1));
      return false;
    }
    Ordering ordering = clipper_.ordering();
    KeyRange window = ordering.by_deviation ? KeyRange{0, Ordering::kLargestDeviation} : kept();
    Source source = Source::kSlice;
    before_ = ordering.by_deviation ? 0 : clipper_.below();
    stage_ = step == ClipStep::kMoments ? Stage::kMoments : Stage::kSearch;
    if constexpr (kHasCandidates) {
      const int64_t exact_reach = ClipBrackets::exact_reach(task, clipper_);
      Bin deviations{};
      const bool suffice = candidates_suffice(task, exact_reach, deviations);
      bool& has_tried = ordering.by_deviation ? copies_.has_deviations : copies_.has_values;
      const bool samples = task.budget.sample > 0 && copies_.overflows < Copies::kMostOverflows &&
                           !(step == ClipStep::kMoments && is_slice_quicker(task));
      if (!suffice && !has_tried && !is_empty(kept()) && (samples || exact_reach > 0)) {
        has_tried = true;
        stage_ = Stage::kBrackets;
        source = exact_reach > 0 ? Source::kSlice : Source::kNewSample;
      } else if (step == ClipStep::kMedian && search_.candidates.partition.exists()) {
        table_size_ = 0;
        search_.selection.aim(ranks, 0);
        if (search_.start_in_zones(codec, task.budget, has_more_rounds(task), neighbors(task)))
          return true;
        take_keys(task);
        return false;
      } else if (suffice) {
        source = Source::kCandidates;
        if (ordering.by_deviation) {
          window = deviations.keys;
          before_ = deviations.before;
          ordering.least_deviation = window.low;
        }
      }
    }
    if (stage_ == Stage::kMoments) {
      search_.request(Pass::Kind::kMoments, source, ordering, 2);
      return true;
    }
    search_.start(codec, ordering, window, source);
    search_.gathers = stage_ == Stage::kSearch;
    if (search_.gathers && !ordering.by_deviation) search_.neighbors = neighbors(task);
    return true;
  }

  GPUOPS_HOST_DEVICE bool has_more_rounds(const Task& task) const {
    return task.parameters.clips && !clipper_.is_last();
  }

  // How many keys around this median are worth sorting, for the medians of the next rounds. Those
  // move by half of what one side loses more than the other.
  GPUOPS_HOST_DEVICE int neighbors(const Task& task) const {
    const int most = task.budget.table;
    if (!has_more_rounds(task)) return 0;
    if (clipper_.rounds() > 0) return clipper_.loss() < most ? most : 0;
    if constexpr (kHasCandidates) {
      if (copies_.brackets.leans()) return 0;
      if (copies_.has_values) return std::min(most, 1 << bit_width(task.parameters.length) / 2);
    }
    return most;
  }

  // Whether the median will stay in a tie, and new tails would serve too few rounds to repay them.
  GPUOPS_HOST_DEVICE bool is_slice_quicker(const Task& task) const {
    const Partition& partition = search_.candidates.partition;
    if (!partition.exists()) return false;
    const int middle = partition.zone_of_rank(clipper_.below() + clipper_.ranks().first);
    return partition.is_tie(middle) && partition.zone(middle).size > 4 * clipper_.loss() &&
           !copies_.brackets.would_last(task, clipper_);
  }

  // For the clipper's present step.
  GPUOPS_HOST_DEVICE bool candidates_suffice(const Task& task, int64_t exact_reach,
                                             Bin& deviations) {
    const Partition& partition = search_.candidates.partition;
    if (!partition.exists()) return false;
    if (clipper_.step() == ClipStep::kMoments) {
      // Far fewer would do, and these have by now cost more than a partition.
      const bool are_too_many = exact_reach > 0 && copies_.reads > 4 * task.parameters.length &&
                                copies_.last_read > 2 * exact_reach * ClipBrackets::kMostReaches;
      return !are_too_many && partition.moments_of_rest(clipper_.ordering(), copies_.rest);
    }
    if (clipper_.step() == ClipStep::kMedian) {
      const Ranks ranks = clipper_.ranks();
      return partition.is_known(partition.zone_of_rank(ranks[0])) &&
             partition.is_known(partition.zone_of_rank(ranks[1]));
    }
    if (!partition.is_copied() || copies_.has_missed || !copies_.brackets.has_deviations()) {
      return false;
    }
    deviations = partition.known_deviations(task.parameters.codec, clipper_.ordering(),
                                            copies_.brackets.deviation());
    return deviations.keys.low < deviations.keys.high;
  }

  Clipper<uint64_t> clipper_;
  Stage stage_;
  // The last median's neighbours. If they all tie with it, the table itself has none of them.
  int64_t table_rank_, table_size_;
  bool table_is_tie_;
  uint64_t tie_;
  int64_t before_;  // The elements that sort before the search's window.
  std::conditional_t<kHasCandidates, Copies, NoCandidates> copies_;
  Search<kHasCandidates> search_;
};

}  // namespace gpuops
