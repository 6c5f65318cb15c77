#pragma once

#include <cstdint>

#include "ops/outliers/cuda/tile_test.cuh"

namespace gpuops::cuda {

// For a strip that its threads go down, in shared memory: the outliers that each lane has met.
template <class Bits>
struct LaneCounts {
  using Bytes = FlagBytes<Bits>;

  Bytes of_thread[kThreads];

  // There must be no padding. The whole block must call this, and it ends with a barrier.
  template <class Test>
  __device__ void set(const Test& test, int index, const Padding&) {
    const auto tile = test.tile(index);
    Bytes own{};
    const bool has_more =
        test.regular(tile, tile.path(threadIdx.x), [&](bool is_regular, Flags<Bits> flags) {
          if (is_regular) add(own, flags.bytes);
        });
    of_thread[threadIdx.x] = own;
    if (has_more) add_irregular(test, index);
    __syncthreads();
  }

  // Of the lanes that have one position in the strip's rows of packs.
  __device__ uint32_t sum(int position, int pitch) const {
    const auto* bytes = reinterpret_cast<const uint8_t*>(of_thread);
    uint32_t sum = 0;
#pragma unroll 4
    for (int i = position; i < sizeof(of_thread); i += pitch) sum += bytes[i];
    return sum;
  }

 private:
  __device__ static void add(Bytes& sums, const Bytes& more) {
#pragma unroll
    for (int i = 0; i < Bytes::kWords; ++i) sums.words[i] += more.words[i];
  }

  template <class Test>
  __device__ __noinline__ void add_irregular(const Test& test, int index) {
    test.irregular(index, [&](const Path&, int, uint32_t lanes, Flags<Bits> flags) {
      add(of_thread[threadIdx.x],
          Bytes::from_lanes([&](int lane) { return (flags.bits & lanes) >> lane & 1; }));
    });
  }
};

}  // namespace gpuops::cuda
