#pragma once

#include <cstdint>

#include "collective/cuda/team.cuh"
#include "numeric/ranks.h"
#include "ops/top/cuda/scores.cuh"

namespace gpuops::cuda {

// Each thread of a team owns this many bins in shared memory.
inline constexpr int kBinsPerThread = 8;

// Radix selection of the k highest scores in a team's registers, where each thread has consecutive
// ones. The bins divide just the range that can hold the k-th, so one or two passes usually do.
template <Seating kSeating, class Key>
__device__ Chosen choose(const Team<kSeating>& team, KeyBatch<Key> batch, int k, uint32_t* bins) {
  struct alignas(16) OwnBins {
    uint32_t sizes[kBinsPerThread];
  };
  struct alignas(8) Crossing {
    int bin;
    uint16_t before, size;
  };
  __shared__ Crossing crossings[Team<kSeating>::kMostTeams];
  OwnBins& own_bins = reinterpret_cast<OwnBins*>(bins)[team.rank()];
  own_bins = {};

  // At least k scores reach the lowest of any k threads' maxima.
  const Key best = max_of<batch.kLanes>(batch.keys);
  const Key bound = k > team.size() ? 0 : team.rank() < k ? best : ~Key{0};
  auto [low, high] = team.template hull<Key>({bound, best});
  const int bin_bits = bit_width(team.size() * kBinsPerThread) - 1;
  int quota = k;
  int inside = 0;
#pragma unroll 1
  for (bool is_done = false; !team.holds_for_all_teams(is_done);) {
    const Key span = high - low;
    const int shift = max(bit_width(span) - bin_bits, 0);
#pragma unroll
    for (const Key score : batch.keys) {
      if (high - score <= span) atomicAdd(bins + ((high - score) >> shift), 1);
    }
    team.sync();
    const OwnBins found = own_bins;
    own_bins = {};
    uint32_t total = 0;
#pragma unroll
    for (const uint32_t size : found.sizes) total += size;
    uint32_t before = team.sum_before(total);
    if (before < quota && quota <= before + total) {
      Crossing own;
#pragma unroll
      for (int i = 0; i < kBinsPerThread; before += found.sizes[i++]) {
        if (i > 0 && before >= quota) break;
        own = {team.rank() * kBinsPerThread + i, static_cast<uint16_t>(before),
               static_cast<uint16_t>(found.sizes[i])};
      }
      crossings[team.index()] = own;
    }
    team.sync();
    const Crossing crossing = crossings[team.index()];
    high -= static_cast<Key>(crossing.bin) << shift;
    low = high - min(high - low, (Key{1} << shift) - 1);
    quota -= crossing.before;
    is_done = shift == 0 || crossing.size == quota;
    // A pass that separates nothing has probably met ties, which the few bins of a small team
    // would take many more to prove.
    if (kSeating == Seating::kInWarp &&
        !team.holds_for_all_teams(is_done || crossing.size != inside)) {
      Interval<Key> own{high, low};
#pragma unroll
      for (const Key score : batch.keys) {
        if (high - score <= high - low) own = {min(own.low, score), max(own.high, score)};
      }
      own = team.hull(own);
      low = own.low, high = own.high;
      is_done |= low == high;
    }
    inside = crossing.size;
  }
  batch.present = batch.kAll;
  const uint32_t above = batch.lanes_above(high);
  const uint32_t tied = ~(above | batch.lanes_below(low)) & batch.kAll;
  return {above, tied, team.sum_before(Chosen::counts(above, tied)), quota};
}

}  // namespace gpuops::cuda
