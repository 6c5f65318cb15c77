#pragma once

#include <cstdint>

#include "ops/order/cuda/batch_pass.cuh"
#include "ops/order/cuda/candidates.cuh"
#include "ops/order/cuda/warp_group.cuh"
#include "ops/order/search.h"

namespace gpuops::cuda {

// The keys of a slice in shared memory, in its own order.
template <class Key>
struct StagedSlice {
  using Batch = KeyBatch<Key>;

  const Slices& slices;
  int64_t index;
  Key* keys;
  // For each quad, a bit for each element that `where` includes.
  uint8_t* included;
  ThreadRank thread;

  __device__ int length() const { return static_cast<int>(slices.length); }
  __device__ int stride() const { return thread.stride(); }
  __device__ Slice slice() const { return {slices, index}; }

  __device__ void stage() const {
    const Slice own = slice();
    SliceReader<Key>(own, stride()).for_each_batch(thread.first(), [&](Batch batch, int first) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad, first += stride()) {
        if (first >= length()) continue;
        if (slices.where.exists) included[first / kQuad] = batch.present >> kQuad * quad & 15;
        uint4 stored[sizeof(Key) / 4];
        memcpy(stored, batch.keys + kQuad * quad, sizeof(stored));
#pragma unroll
        for (int i = 0; i < sizeof(Key) / 4; ++i) reinterpret_cast<uint4*>(keys + first)[i] = stored[i];
      }
    });
  }

  template <class Visit>
  __device__ void for_each_batch(Visit visit) const {
    const int end = length() + kQuad * lane_index();
#pragma unroll 1
    for (int first = thread.first(); first < end; first += Batch::kQuads * stride()) {
      Batch batch = Batch::of_keys(keys, length(), first, stride());
      if (slices.where.exists) {
#pragma unroll
        for (int quad = 0; quad < Batch::kQuads; ++quad) {
          if (!batch.has(kQuad * quad)) continue;
          batch.present &= ~((15u ^ included[(first + quad * stride()) / kQuad]) << kQuad * quad);
        }
      }
      visit(batch, first);
    }
  }
};

// Runs a Solver's passes over a staged slice, with one warp group. They are so cheap that it keeps
// no candidates.
template <class Key>
struct StagedExecutor {
  StagedSlice<Key> source;
  WarpGroup<false> warps;
  const Search<false>& search;
  SharedCounts counts;

  __device__ const WarpGroup<false>& team() const { return warps; }

  template <bool kMayClip>
  __device__ Findings run_pass() const {
    const KeyCodec& codec = source.slices.codec;
    const Pass& pass = search.pass;
    const Selection& selection = search.selection;
    warps.each(ceil_div(pass.counts << counts.wide, 4),
               [&](int i) { reinterpret_cast<uint4*>(counts.words)[i] = {}; });
    const NoBuffer none;
    Sums sums{};
    if (is_plain_histogram(pass, selection.windows(), counts.wide)) {
      take_plain_histogram<Key>(source, selection.windows(), counts);
    } else if (kMayClip && pass.kind == Pass::Kind::kMoments) {
      sums = warps.sum(take_moments<Key>(source, codec, pass.ordering, counts));
    } else if (kMayClip && pass.ordering.by_deviation) {
      take_windows<Key, true>(source, codec, pass, selection, counts, none);
    } else if (!kMayClip && pass.kind == Pass::Kind::kWeigh) {
      take_weight_bound<Key>(source, codec, counts);
    } else {
      take_windows<Key, false>(source, codec, pass, selection, counts, none);
    }
    warps.sync();
    return {counts.read(), sums};
  }
};

}  // namespace gpuops::cuda
