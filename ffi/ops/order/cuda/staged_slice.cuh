#pragma once

#include <cstdint>

#include "ops/order/cuda/reader.cuh"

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
    SliceReader<Key>(slice(), stride()).for_each_batch(thread.first(), [&](Batch batch, int first) {
#pragma unroll
      for (int quad = 0; quad < Batch::kQuads; ++quad, first += stride()) {
        if (first >= length()) continue;
        if (slices.where.exists) included[first / kQuad] = batch.present >> kQuad * quad & 15;
        uint4 stored[sizeof(Key) / 4];
        memcpy(stored, batch.keys + kQuad * quad, sizeof(stored));
#pragma unroll
        for (int i = 0; i < sizeof(Key) / 4; ++i)
          reinterpret_cast<uint4*>(keys + first)[i] = stored[i];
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

}  // namespace gpuops::cuda
