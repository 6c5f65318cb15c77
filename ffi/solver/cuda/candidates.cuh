#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#include "slices/cuda/key_batch.cuh"
#include "slices/cuda/pack.cuh"
#include "solver/sample_size.h"

namespace gpuops::cuda {

// The keys that one warp has copied. It needs no atomics, so their order, and that of their sums,
// is the same in every run. Keys beyond `capacity` are counted, but not kept.
//
// The whole warp must call each of these.
template <class Key>
struct CandidateBuffer {
  std::byte* keys;
  // Of a key here: 2 if that will do.
  int bytes;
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
    with_keys([&]<class Stored>(Stored* all) {
#pragma unroll
      for (int lane = 0; lane < KeyBatch<Key>::kLanes; ++lane) {
        if (lanes >> lane & 1) __stcg(all + next++, static_cast<Stored>(batch.keys[lane]));
      }
    });
  }

  // The lanes of a warp take quads in turn.
  __device__ KeyBatch<Key> load(int first) const {
    constexpr int kStride = kQuad * kWarp;
    KeyBatch<Key> batch;
    batch.present = batch.template lanes_before<int>(size, first, kStride);
    with_keys([&]<class Stored>(const Stored* all) {
      constexpr int kCount = std::min(+kQuad, +kLanes<Stored>);
      using Part = Pack<Stored, kCount>;
#pragma unroll
      for (int lane = 0; lane < batch.kLanes; lane += kCount) {
        const Stored* own = all + first + lane / kQuad * kStride + lane % kQuad;
        const Part part = batch.has(lane) ? *reinterpret_cast<const Part*>(own) : Part{};
#pragma unroll
        for (int i = 0; i < kCount; ++i) batch.keys[lane + i] = part[i];
      }
    });
    return batch;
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
      const uint32_t place = size + __popc(drawn & ((1u << lane_index()) - 1));
      if (is_drawn) with_keys([&](auto* all) { all[place] = key; });
      size += __popc(drawn);
    }
  }

 private:
  template <class Body>
  __device__ void with_keys(Body body) const {
    if constexpr (sizeof(Key) == 4) {
      if (bytes == 2) return body(reinterpret_cast<uint16_t*>(keys));
    }
    body(reinterpret_cast<Key*>(keys));
  }
};

}  // namespace gpuops::cuda
