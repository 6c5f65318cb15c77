// The three ways to solve a Statistic on a GPU, by the length of a slice.
#pragma once

#include <cstdint>

#include "ops/order/statistic.h"

namespace gpuops::cuda {

// A thread sorts a slice that needs no more shared memory than this.
inline constexpr int kSortedBytes = 512;
// A warp group stages this many bytes of keys.
inline constexpr int kStagedBytes = kLongestStagedSlice * sizeof(uint64_t);

inline int64_t key_bytes(const Slices& slices) {
  return slices.length * with_key_type(slices.codec.type(), [](auto key) { return sizeof(key); });
}

inline int64_t sorted_bytes(const Slices& slices) {
  return key_bytes(slices) + slices.weights.exists * slices.length * int64_t{sizeof(uint64_t)};
}

template <class Parameters>
void solve_short(const Statistic<Parameters>& op, CudaStream stream);
// Returns false if this GPU has too little shared memory.
template <class Parameters>
bool solve_staged(const Statistic<Parameters>& op, CudaStream stream);
template <class Parameters>
void solve_streamed(const Statistic<Parameters>& op, CudaStream stream);

}  // namespace gpuops::cuda
