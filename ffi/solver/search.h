#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "solver/landmarks.h"
#include "solver/partition.h"
#include "solver/pass.h"
#include "solver/sample_size.h"
#include "solver/selection.h"

namespace gpuops {

// What a Search keeps about the candidate buffers, for an executor that has them.
struct CandidateState {
  Partition partition;
  Landmarks landmarks;
  // Whether the next histogram gives new ones.
  bool sets_landmarks;
  // Whether the candidates are the partition's, and so lack its ties. These are then added to the
  // histogram of each pass.
  bool lack_ties;
  int ties;
  int tie_zones[Partition::kMostCuts + 1];
  int tie_bins[Partition::kMostCuts + 1];
};

struct NoCandidates {};

// Takes a Selection through its passes, and chooses what each one reads.
template <bool kHasCandidates>
struct Search {
  std::conditional_t<kHasCandidates, CandidateState, NoCandidates> candidates;
  Pass pass;
  // The first histogram tells how many elements there are, which the ranks may depend on.
  bool needs_ranks;
  // Whether it may gather or copy keys, and has gathered them.
  bool gathers, has_gathered;
  // How many of the targets' neighbours to gather too.
  int neighbors;
  // It stops once each bin has one key, or no more than this many elements.
  int64_t tolerance;
  Selection selection;  // Its arrays follow.

  // All but `take` are for one thread.

  GPUOPS_HOST_DEVICE void reset(const Budget& budget) {
    pass = {};
    selection.reset(budget);
    if constexpr (kHasCandidates) candidates.partition.reset(), candidates.landmarks.reset();
  }

  GPUOPS_HOST_DEVICE void request(Pass::Kind kind, Pass::Source source, const Ordering& ordering,
                                  int counts) {
    pass = {kind, source, false, pass.unit, Counts::kFirst + counts, ordering};
  }

  GPUOPS_HOST_DEVICE void start(const KeyCodec& codec, const Ordering& ordering, KeyRange window,
                                Pass::Source source) {
    selection.start(window);
    request(Pass::Kind::kHistogram, source, ordering, selection.windows().bins());
    needs_ranks = gathers = true;
    neighbors = 0;
    tolerance = 0;
    if constexpr (kHasCandidates) {
      if (source == Pass::Source::kNewSample) candidates.partition.lose_copies();
      candidates.lack_ties = source == Pass::Source::kCandidates;
      candidates.sets_landmarks = false;
      find_ties(codec);
    }
  }

  // Goes on from the partition's zones, for a selection that has been aimed. Returns whether
  // that takes a pass. If a search for nearby ranks will follow, this one gathers so many
  // neighbours for it, or else sets landmarks.
  GPUOPS_HOST_DEVICE bool start_in_zones(const KeyCodec& codec, const Budget& budget,
                                         bool is_followed = false, int with_neighbors = 0) {
    const Partition& partition = candidates.partition;
    bool are_known = true;
    GPUOPS_ROLLED
    for (int i = 0; i < selection.targets(); ++i) {
      const int zone = partition.zone_of_rank(selection.target(i).position);
      selection.target(i).bin = partition.zone(zone);
      are_known &= partition.is_known(zone);
    }
    if (with_neighbors > 0) candidates.landmarks.reset();
    candidates.sets_landmarks = !narrow_by_landmarks(budget) && is_followed && with_neighbors == 0;
    candidates.lack_ties = are_known;
    request(Pass::Kind::kNone, are_known ? Pass::Source::kCandidates : Pass::Source::kSlice,
            Ordering::by_value(), 0);
    needs_ranks = false;
    gathers = true;
    neighbors = with_neighbors;
    tolerance = 0;
    return go_on(codec, budget);
  }

  // Takes in a histogram or a gather, and leaves the pass at kNone if that was the last.
  // `aim(total)` sets the targets.
  template <class Team, class Aim>
  GPUOPS_KERNEL void take(const Team& team, const KeyCodec& codec, const Budget& budget,
                          const Counts& counts, Aim aim) {
    if (pass.kind == Pass::Kind::kGather) {
      selection.look_up(team);
      return once(team, [&] {
        pass.kind = Pass::Kind::kNone;
        has_gathered = true;
      });
    }
    const auto bins = accumulate(team, selection.windows(), counts.wide, [&](int bin) {
      return counts[Counts::kFirst + bin] + ties_in(bin);
    });
    if (needs_ranks) aim(bins.total());
    if constexpr (kHasCandidates) {
      if (candidates.sets_landmarks && bins.windows.count == 1 && budget.table > 1) {
        candidates.landmarks.take(team, bins, selection.table_rank(), budget.table / 2,
                                  selection.table() + budget.table);
      }
    }
    team.each(selection.targets(),
              [&](int i) { selection.target(i).bin = bins.locate(selection.target(i).position); });
    once(team, [&] {
      needs_ranks = false;
      if (neighbors > 0 && bins.windows.count == 1 && !selection.is_next_pass_last()) {
        selection.widen(bins, neighbors);
      }
      if constexpr (kHasCandidates) {
        candidates.sets_landmarks = false;
        if (pass.source == Pass::Source::kNewSample ||
            (pass.copies && counts[Counts::kOverflows] == 0)) {
          pass.source = Pass::Source::kCandidates;
        }
      }
      go_on(codec, budget);
    });
  }

  // After a search with a tolerance: from one rank's bin to another's. Ranks beyond the `total`
  // stand for the ends of the `whole` window.
  GPUOPS_HOST_DEVICE Bracket bracket(int64_t first, int64_t last, int64_t total,
                                     KeyRange whole) const {
    Bracket own{whole, false, false};
    if (total == 0) return own;
    const auto is_tie = [&](const Bin& bin) { return bin.size > tolerance; };
    const Bin& low = selection.bin_of_rank(clamped(first, total));
    const Bin& high = selection.bin_of_rank(clamped(last, total));
    // Ties are bracketed even so, since they would not fit.
    if (first >= 0 || is_tie(low)) own = {{low.keys.low, whole.high}, is_tie(low), false};
    if (last < total || is_tie(high)) own.keys.high = high.keys.high;
    own.high_is_tied = is_tie(high);
    return own;
  }

  GPUOPS_HOST_DEVICE static int64_t clamped(int64_t rank, int64_t total) {
    return std::min(std::max<int64_t>(rank, 0), total - 1);
  }

 private:
  GPUOPS_HOST_DEVICE bool go_on(const KeyCodec& codec, const Budget& budget) {
    selection.narrow();
    pass.kind = Pass::Kind::kNone;
    has_gathered = false;
    if (selection.most_unresolved() <= tolerance) return false;
    int room = budget.table;
    if constexpr (kHasCandidates) room -= candidates.landmarks.count();
    bool is_gathering =
        gathers && selection.inside() <= room && (neighbors > 0 || !selection.is_next_pass_last());
    if constexpr (kHasCandidates) {
      find_ties(codec);
      if (candidates.ties > 0) is_gathering = false, neighbors = 0;
      pass.copies = gathers && !is_gathering && pass.source == Pass::Source::kSlice &&
                    !selection.is_next_pass_last() && !candidates.partition.is_copied() &&
                    selection.inside() <= budget.candidates / 2;
    }
    pass.kind = is_gathering ? Pass::Kind::kGather : Pass::Kind::kHistogram;
    pass.counts = Counts::kFirst + (is_gathering ? 0 : selection.windows().bins());
    return true;
  }

  // Both targets' bins or neither, since two windows must not overlap.
  GPUOPS_HOST_DEVICE bool narrow_by_landmarks(const Budget& budget) {
    if (candidates.landmarks.count() == 0) return false;
    Bin bins[2];
    GPUOPS_UNROLLED
    for (int i = 0; i < 2; ++i) {
      const Selection::Target& target = selection.target(i);
      bins[i] = candidates.landmarks.around(target.position, selection.table() + budget.table);
      if (bins[i].size == 0 || !contains(target.bin.keys, bins[i].keys)) return false;
    }
    selection.target(0).bin = bins[0], selection.target(1).bin = bins[1];
    return true;
  }

  GPUOPS_HOST_DEVICE void find_ties(const KeyCodec& codec) {
    const Partition& partition = candidates.partition;
    const Windows windows = selection.windows();
    candidates.ties = 0;
    GPUOPS_ROLLED
    for (int i = 0; candidates.lack_ties && i < partition.zones(); ++i) {
      if (!partition.is_tie(i)) continue;
      const uint64_t own = partition.zone(i).keys.low;
      const uint64_t key = pass.ordering.by_deviation ? pass.ordering.deviation(codec, own) : own;
      const int bin = windows.bin_in(
          partition_point(windows.count - 1, [&](int w) { return windows.ranges[w].high < key; }),
          key);
      if (bin < 0) continue;
      candidates.tie_zones[candidates.ties] = i;
      candidates.tie_bins[candidates.ties++] = bin;
    }
  }

  GPUOPS_HOST_DEVICE int64_t ties_in(int bin) const {
    int64_t size = 0;
    if constexpr (kHasCandidates) {
      GPUOPS_ROLLED
      for (int i = 0; i < candidates.ties; ++i) {
        if (candidates.tie_bins[i] != bin) continue;
        size += candidates.partition.zone(candidates.tie_zones[i]).size;
      }
    }
    return size;
  }
};

}  // namespace gpuops
