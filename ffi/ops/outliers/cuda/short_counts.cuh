// Many short slices have too many sums to repay marks. So a thread counts a few whole ones, each in
// a lane of its packs. That takes a load for each element, which pays only if those have 32 bits.
#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "ops/outliers/count.h"
#include "ops/outliers/cuda/intervals.cuh"
#include "runtime/cuda/device.h"
#include "slices/index_array.h"

namespace gpuops::cuda {

static __global__ void __launch_bounds__(kThreads, 5)
    count_short_slices(const __grid_constant__ Predicate predicate, Divisor inner, int64_t slices,
                       IndexArray counts) {
  using Bits = uint32_t;
  constexpr int kCount = kLanes<Bits>;
  __shared__ Bounds<Bits> shared;
  if (threadIdx.x == 0) shared = defined_bounds<Bits>(predicate, 0);
  __syncthreads();
  const auto bounds = PackBounds<Bits>::filled(shared);
  const auto length = static_cast<int>(predicate.length.value());
  const int64_t step = inner.value();
#pragma unroll 1
  for (int64_t first = int64_t{blockIdx.x} * kCount * kThreads + threadIdx.x; first < slices;
       first += int64_t{gridDim.x} * kCount * kThreads) {
    const Bits* next[kCount];
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const int64_t slice = min(first + i * kThreads, slices - 1);
      next[i] = predicate.x.elements<Bits>() + slice + inner.quotient(slice) * (length - 1) * step;
    }
    const auto load = [&](int i) { return __ldg(std::exchange(next[i], next[i] + step)); };
    FlagBytes<Bits> sums{};
#pragma unroll 1
    for (int left = length; left > 0; left -= kPacks) {
      Pack<Bits> rows[kPacks] = {};
#pragma unroll
      for (int row = 0; row < kPacks && row < left; ++row) rows[row] = Pack<Bits>::from_lanes(load);
#pragma unroll
      for (int row = 0; row < kPacks && row < left; ++row) {
        sums.words[0] += test_pack(predicate.test<Bits>(), rows[row], bounds).bytes.words[0];
      }
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (first + i * kThreads < slices) counts.store(first + i * kThreads, sums[i]);
    }
  }
}

// Returns whether the call suits it. A slice has one center, one radius and one counter.
inline bool launch_short_counts(const Count& op, const Slicing& slicing, CudaStream stream) {
  const int64_t slices = slicing.outer * slicing.inner;
  // A warp's load must fill sectors, or else a thread's next few must.
  const bool uses_sectors = slicing.inner >= 8 || (slicing.length <= 12 && slicing.panel() <= 32);
  if (slicing.length < 2 || slicing.length > UINT8_MAX || !uses_sectors || slices < 1 << 18 ||
      slices != op.counts.size() || op.padding.exists())
    return false;
  const Predicate predicate(op.call, slicing);
  if (predicate.x.type.bytes != 4 || !predicate.x.indexer.is_identity() ||
      !predicate.has_constant_bounds())
    return false;
  const int64_t rounds = ceil_div<int64_t>(slices, kLanes<uint32_t> * kThreads);
  launch(count_short_slices,
         {std::min(rounds, 4 * resident_blocks(count_short_slices, kThreads, 0)), kThreads}, stream,
         predicate, Divisor(slicing.inner), slices, IndexArray(op.counts, slicing.length));
  return true;
}

}  // namespace gpuops::cuda
