// The three ways to solve Statistics on a GPU, by the length of a slice.
#pragma once

#include <cstdint>

#include "ops/order/statistics.h"

namespace gpuops::cuda {

// A thread sorts this many bytes of keys in its registers.
inline constexpr int kSortedBytes = 512;
// A warp group stages this many in shared memory.
inline constexpr int kStagedBytes = Statistics::kLongestStaged * sizeof(uint64_t);

void solve_short(const Statistics& op, CudaStream stream);
void solve_staged(const Statistics& op, CudaStream stream);
void solve_streamed(const Statistics& op, CudaStream stream);

}  // namespace gpuops::cuda
