#pragma once

#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#include "slices/cuda/key_batch.cuh"
#include "solver/sample_size.h"

namespace gpuops::cuda {

// The keys that one warp has copied. It needs no atomics, so their order, and that of their sums,
// is the same in every run. Keys beyond `capacity` are counted, but not kept.
//
// The whole warp must call each of these.
template <class Key>
struct CandidateBuffer {
  Key* keys;
  uint32_t capacity;
  uint32_t size;

  __device__ bool overflows() const { return size > capacity; }

  __device__ void add(const KeyBatch<Key>& batch, uint32_t lanes) {
    if (__all_sync(kWholeWarp, lanes == 0)) return;
    typename cub::WarpScan<uint32_t>::TempStorage unused;
    uint32_t before;
    uint32_t added;
    cub::WarpScan<uint32_t>(unused).ExclusiveSum(__popc(lanes), before, added);
    uint32_t next = size + before;
    size += added;
    if (overflows()) return;
#pragma unroll
    for (int lane = 0; lane < KeyBatch<Key>::kLanes; ++lane) {
      if (lanes >> lane & 1) __stcg(keys + next++, batch.keys[lane]);
    }
  }

  // This is warp `rank` of `warps`, each of which draws `share` keys.
  template <class Slice>
  __device__ void draw_sample(const Slice& slice, int rank, int warps, int share) {
#pragma unroll 2
    for (int first = 0; first < share; first += kWarp) {
      const int own = min(first + lane_index(), share - 1);
      const int64_t index =
          sampled_index(rank * share + own, int64_t{warps} * share, slice.all->length);
      Key key = 0;
      const bool is_drawn = slice.read(index, key) && first + lane_index() < share;
      const uint32_t drawn = __ballot_sync(kWholeWarp, is_drawn);
      if (is_drawn) keys[size + __popc(drawn & ((1u << lane_index()) - 1))] = key;
      size += __popc(drawn);
    }
  }
};

}  // namespace gpuops::cuda
