#pragma once

#include <cstdint>

#include "slices/cuda/key_batch.cuh"
#include "slices/slices.h"

namespace gpuops::cuda {

// Fills a thread's batch with several linear slices, each in kMost lanes, so that they share the
// cost of a read. They are every `stride`-th from `first` on. Other lanes get the `filler`.
template <int kMost, class Key>
__device__ KeyBatch<Key> load_tiny_slices(const SlicedOperand& x, int64_t count, int length,
                                          int64_t first, int stride, Key filler) {
  constexpr int kSlices = KeyBatch<Key>::kLanes / kMost;
  int64_t starts[kSlices];
#pragma unroll
  for (int own = 0; own < kSlices; ++own) starts[own] = (first + own * stride) * x.start.step();
  x.start.add_terms(first, stride, starts);
  KeyBatch<Key> batch{{}, KeyBatch<Key>::kAll};
  with_width_for<Key>(x.type, [&]<class Bits>(Bits) {
#pragma unroll
    for (int own = 0; own < kSlices; ++own) {
      const Bits* next = static_cast<const Bits*>(x.data) + starts[own];
      const int loaded = own * stride < count - first ? length : 0;
#pragma unroll
      for (int i = 0; i < kMost; ++i, next += x.element.step())
        batch.keys[own * kMost + i] = i < loaded ? __ldg(next) : filler;
    }
  });
  return batch;
}

}  // namespace gpuops::cuda
