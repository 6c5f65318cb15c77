#pragma once

#include <cstdint>

#include "ops/outliers/cuda/batch.cuh"
#include "ops/outliers/cuda/pack_test.cuh"
#include "runtime/padding.h"

namespace gpuops::cuda {

template <class Bits>
__device__ __noinline__ Flags<Bits> trim_pack(Flags<Bits> flags, int64_t index, int64_t begin,
                                              int64_t end, const Padding& padding) {
  if (!padding.exists() && begin <= index && index + kLanes<Bits> <= end) return flags;
  uint32_t kept = 0;
#pragma unroll 1
  for (uint32_t left = index < end ? flags.bits() : 0; left != 0; left &= left - 1) {
    const int lane = __ffs(left) - 1;
    const int64_t element = index + lane;
    if (begin <= element && element < end && !padding.contains(element)) {
      kept |= 1 << lane;
    }
  }
  return Flags<Bits>::from_bits(kept);
}

// Clears the flags of the lanes that lie outside the batch or in the shard's padding.
template <class Bits>
__device__ void trim(const Batch<Bits>& batch, const Padding& padding, Flags<Bits>* flags) {
  if (batch.is_whole() && !padding.exists()) return;
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    flags[i] = trim_pack(flags[i], batch.index(i), batch.begin, batch.end, padding);
  }
}

}  // namespace gpuops::cuda
