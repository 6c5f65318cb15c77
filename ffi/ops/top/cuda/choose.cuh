#pragma once

#include <cstdint>

#include "collective/cuda/sort_registers.cuh"
#include "collective/cuda/team.cuh"
#include "ops/top/cuda/scores.cuh"
#include "solver/bin_scale.h"
#include "solver/team_selection.h"

namespace gpuops::cuda {

// Each thread of a team owns this many bins in shared memory.
inline constexpr int kBinsPerThread = 8;

// As keys, the best first.
template <class Key>
struct BestFirst {
  const KeyBatch<Key>& scores;
  Key last;

  template <class Body>
  __device__ void each_inside(Interval<Key> window, Body body) const {
#pragma unroll
    for (const Key score : scores.keys) {
      if (last - window.low - score <= window.high - window.low) body(last - score);
    }
  }
};

// How a team finds its k-th score. For a small k, its first bins cover only the best few. For a
// large one they spread over all, which spares passes. The smallest teams sort instead.
enum class Way { kAmongBest, kAmongAll, kBySorting };

// The scores that tie with the k-th, and how many of those are chosen.
template <class Key>
struct Ties {
  Interval<Key> scores;
  int quota;
};

template <class Key>
__device__ Ties<Key> ties_by_sorting(const Team<Seating::kInWarp>& team, KeyBatch<Key> batch,
                                     int k) {
  constexpr unsigned kLanes = KeyBatch<Key>::kLanes;
  sort_across_lanes(batch.keys, team.size());
  const unsigned place = team.size() * kLanes - k;
  const Key kth = __shfl_sync(kWholeWarp, batch.at(place % kLanes), place / kLanes, team.size());
  const int above = __popc(batch.lanes_above(kth));
  const int all =
      __shfl_sync(kWholeWarp, team.sum_before(above) + above, team.size() - 1, team.size());
  return {{kth, kth}, k - all};
}

template <Way kWay, Seating kSeating, class Key>
__device__ Ties<Key> ties_by_bins(const Team<kSeating>& team, const KeyCodec& codec,
                                  const KeyBatch<Key>& batch, int k, uint32_t* bins) {
  __shared__ alignas(8) std::byte searches[Team<kSeating>::kMostTeams][sizeof(CutSearch<Key>)];
  auto& search = reinterpret_cast<CutSearch<Key>&>(searches[team.index()]);
  const TeamSelection<Key, kBinsPerThread, Team<kSeating>> selection(team, bins);
  selection.clear();

  const auto last = static_cast<Key>(codec.last_key());
  const BestFirst<Key> keys{batch, last};
  const Key best = max_of<KeyBatch<Key>::kLanes>(batch.keys);
  if constexpr (kWay == Way::kAmongAll) {
    // Less 1, the 0 of a lane with no element is not the least.
    Key least = last;
#pragma unroll
    for (const Key score : batch.keys) least = min(least, score - 1);
    const auto [low, high] = team.template hull<Key>({least, best});
    const BinScale<Key> scale(codec, {last - high, last - min(low, high)},
                              team.size() * kBinsPerThread, true);
#pragma unroll
    for (const Key score : batch.keys) atomicAdd(bins + scale.bin(last - score), 1);
    selection.locate(
        1, [&](int) { return k; },
        [&](int, int bin, int before, int size) {
          search = {{scale.keys(bin, bin, {last - high, last}), k - before, size}};
        });
  } else {
    // At least k scores reach the lowest of any k threads' maxima.
    const Key bound = k > team.size() ? 0 : team.rank() < k ? best : last;
    const auto [low, high] = team.template hull<Key>({bound, best});
    if (team.holds_for_all_teams(k == 1)) return {{high, high}, 1};
    selection.narrow(keys, {{last - high, last - low}, k, 0}, search);
  }
  selection.template settle<false>(keys, search);
  const Cut<Key> cut = search.cut;
  return {{last - cut.window.high, last - cut.window.low}, cut.rank};
}

// The k highest scores in a team's registers, where each thread has consecutive ones.
template <Way kWay, Seating kSeating, class Key>
__device__ Chosen choose(const Team<kSeating>& team, const KeyCodec& codec, KeyBatch<Key> batch,
                         int k, uint32_t* bins) {
  batch.present = batch.kAll;
  Ties<Key> ties;
  if constexpr (kWay == Way::kBySorting) {
    ties = ties_by_sorting(team, batch, k);
  } else {
    ties = ties_by_bins<kWay>(team, codec, batch, k, bins);
  }
  const uint32_t above = batch.lanes_above(ties.scores.high);
  const uint32_t tied = ~(above | batch.lanes_below(ties.scores.low)) & batch.kAll;
  return {above, tied, team.sum_before(Chosen::counts(above, tied)), ties.quota};
}

}  // namespace gpuops::cuda
