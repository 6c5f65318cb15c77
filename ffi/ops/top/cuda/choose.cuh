#pragma once

#include <cstdint>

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

// The k highest scores in a team's registers, where each thread has consecutive ones. With
// kSpreads, the first bins spread over all of them, which spares a small team passes if k is large.
template <bool kSpreads, Seating kSeating, class Key>
__device__ Chosen choose(const Team<kSeating>& team, const KeyCodec& codec, KeyBatch<Key> batch,
                         int k, uint32_t* bins) {
  __shared__ alignas(8) std::byte searches[Team<kSeating>::kMostTeams][sizeof(CutSearch<Key>)];
  auto& search = reinterpret_cast<CutSearch<Key>&>(searches[team.index()]);
  const TeamSelection<Key, kBinsPerThread, Team<kSeating>> selection(team, bins);
  selection.clear();

  const auto last = static_cast<Key>(codec.last_key());
  const BestFirst<Key> keys{batch, last};
  const Key best = max_of<batch.kLanes>(batch.keys);
  if constexpr (kSpreads) {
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
    selection.narrow(keys, {{last - high, last - low}, k, 0}, search);
  }
  selection.template settle<false>(keys, search);

  const Cut<Key> cut = search.cut;
  batch.present = batch.kAll;
  const uint32_t above = batch.lanes_above(last - cut.window.low);
  const uint32_t tied = ~(above | batch.lanes_below(last - cut.window.high)) & batch.kAll;
  return {above, tied, team.sum_before(Chosen::counts(above, tied)), cut.rank};
}

}  // namespace gpuops::cuda
