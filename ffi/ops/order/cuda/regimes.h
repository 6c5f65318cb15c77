// The three ways to solve a Statistic on a GPU, by the length of a slice.
#pragma once

#include <cstdint>

#include "ops/order/statistic.h"

namespace gpuops::cuda {

// A thread sorts this many bytes of keys in its registers.
inline constexpr int kSortedBytes = 512;
// A warp group stages this many in shared memory.
inline constexpr int kStagedBytes = kLongestStagedSlice * sizeof(uint64_t);

template <class Parameters>
void solve_short(const Statistic<Parameters>& op, CudaStream stream);
template <class Parameters>
void solve_staged(const Statistic<Parameters>& op, CudaStream stream);
template <class Parameters>
void solve_streamed(const Statistic<Parameters>& op, CudaStream stream);

}  // namespace gpuops::cuda
