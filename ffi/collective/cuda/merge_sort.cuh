// Sorts slices in shared memory. CUB's would fix a team's size when it compiles.
#pragma once

#include "collective/cuda/sort_registers.cuh"
#include "numeric/ranks.h"

namespace gpuops::cuda {

// Each of a team's threads has sorted its run of kRun `keys`. Merges pairs of runs, and of merged
// runs, until all are one. It may read the key after them. The whole block must call this, with
// one team size; a thread that is in no team passes no keys.
template <int kRun, class Key>
__device__ void merge_runs(Key* keys, int rank, int size) {
#pragma unroll 1
  for (int half = 1; half < size; half *= 2) {
    __syncthreads();
    const int first = rank & -(2 * half);
    const bool merges = keys != nullptr && first + half < size;
    Key merged[kRun];
    if (merges) {
      const int left = first * kRun;
      const int right = (first + half) * kRun;
      const int end = min(first + 2 * half, size) * kRun;
      // Of the keys before this thread's, so many come from the left (Odeh et al., "Merge Path").
      const int before = (rank - first) * kRun;
      const int fewest = max(before - (end - right), 0);
      const int taken = fewest + partition_point(min(before, right - left) - fewest, [&](int i) {
                          return keys[left + fewest + i] <= keys[right + before - fewest - i - 1];
                        });
      int a = left + taken;
      int b = right + before - taken;
      Key of_a = keys[a];
      Key of_b = keys[b];
#pragma unroll
      for (Key& next : merged) {
        const bool takes_a = (b >= end) | ((a < right) & (of_a <= of_b));
        next = takes_a ? of_a : of_b;
        if (takes_a) {
          of_a = keys[++a];
        } else {
          of_b = keys[++b];
        }
      }
    }
    __syncthreads();
    if (!merges) continue;
#pragma unroll
    for (int i = 0; i < kRun; ++i) keys[rank * kRun + i] = merged[i];
  }
  __syncthreads();
}

}  // namespace gpuops::cuda
