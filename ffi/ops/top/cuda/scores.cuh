#pragma once

#include <cstdint>

#include "ops/top/ranking.h"
#include "slices/cuda/row_batch.cuh"

namespace gpuops::cuda {

// Lanes with no element get 0. They come last, so they lose even a tie.
template <bool kMayWiden, class Key>
__device__ void turn_to_scores(const Ranking& ranking, const Row& row, KeyBatch<Key>& batch) {
  turn_to_keys<kMayWiden>(ranking, row, batch, +0.0f);
  if (!ranking.keeps_keys()) {
#pragma unroll
    for (Key& key : batch.keys) key = ranking.score(key);
  }
  if (batch.present == batch.kAll) return;
#pragma unroll
  for (int lane = 0; lane < batch.kLanes; ++lane) {
    if (!batch.has(lane)) batch.keys[lane] = 0;
  }
}

template <int kCount, class Key>
__device__ Key max_of(const Key* keys) {
  Key most = keys[0];
#pragma unroll
  for (int i = 1; i < kCount; ++i) most = max(most, keys[i]);
  return most;
}

// Keeps the lowest `count` of the bits that are set.
__device__ inline uint32_t first_lanes(uint32_t lanes, int count) {
  if (count <= 0) return 0;
#pragma unroll 1
  while (__popc(lanes) > count) lanes ^= 0x80000000 >> __clz(lanes);
  return lanes;
}

// One thread's part of a choice among consecutive scores.
struct Chosen {
  uint32_t lanes;
  int before;  // The number that earlier threads have.

  // The threads' running sum of these, for up to 2^15 scores, gives `counts_before`.
  __device__ static uint32_t counts(uint32_t above, uint32_t tied) {
    return __popc(above) << 16 | __popc(tied);
  }

  __device__ Chosen(uint32_t above, uint32_t tied, uint32_t counts_before, int quota) {
    const int ties_before = counts_before & 0xffff;
    lanes = above | first_lanes(tied, quota - ties_before);
    before = (counts_before >> 16) + min(ties_before, quota);
  }
};

}  // namespace gpuops::cuda
