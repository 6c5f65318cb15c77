#pragma once

#include <algorithm>
#include <cstdint>

namespace gpuops::cuda {

// The shape of the kernels that evaluate a predicate, measured on H100 and H200.

inline constexpr int kThreads = 256;
// The loads that a thread has in flight.
inline constexpr int kPacks = 4;

// A block may take several batches, to spread its fixed costs, but only as long as that leaves
// enough blocks to keep a large GPU evenly busy.
inline constexpr int64_t kManyBlocks = 4096;

inline int64_t batches_per_block(int64_t total_batches, int64_t most) {
  return std::clamp<int64_t>(total_batches / kManyBlocks, 1, most);
}

}  // namespace gpuops::cuda
