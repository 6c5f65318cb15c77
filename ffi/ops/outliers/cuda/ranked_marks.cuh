#pragma once

#include <cstdint>
#include <cub/block/block_scan.cuh>

#include "ops/outliers/cuda/marks.cuh"

namespace gpuops::cuda {

// The marks of a span, and the means to find the n-th that is set.
struct RankedMarks : Marks {
  using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  static constexpr int kWordsPerThread = kWords / kThreads;

  uint16_t before[kWords];
  Scan::TempStorage scan;

  // Returns how many of the first `length` are set. The whole block must call this.
  __device__ uint32_t index(int length) {
    const int first = threadIdx.x * kWordsPerThread;
    uint32_t counts[kWordsPerThread];
#pragma unroll
    for (int i = 0; i < kWordsPerThread; i += 4) {
      const uint4 own =
          32 * (first + i) < length ? reinterpret_cast<uint4&>(words[first + i]) : uint4{};
      counts[i] = popcount(own.x);
      counts[i + 1] = popcount(own.y);
      counts[i + 2] = popcount(own.z);
      counts[i + 3] = popcount(own.w);
    }
    uint32_t total;
    Scan(scan).ExclusiveSum(counts, counts, total);
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) before[first + i] = counts[i];
    __syncthreads();
    return total;
  }

  // How far into the span the outlier of this rank lies.
  __device__ int position(uint32_t rank) const {
    int word = 0;
#pragma unroll
    for (int step = kWords / 2; step > 0; step /= 2) {
      if (before[word + step] <= rank) word += step;
    }
    const uint32_t bits = words[word];
    const uint32_t earlier = rank - before[word];
    int bit = 0;
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      if (popcount(bits << (32 - step - bit)) <= earlier) bit += step;
    }
    return 32 * word + bit;
  }

  // For the start of a word, or a position beyond the span.
  __device__ int count_before(int position) const {
    return position < kMost ? before[position / 32] : kMost;
  }

  // The inverse of position(), or the largest number for an element that is no outlier.
  __device__ uint32_t rank(uint32_t position) const {
    const auto up_to_it = static_cast<int32_t>(words[position / 32] << (31 - position % 32));
    return (before[position / 32] + popcount(up_to_it) - 1) | ~(up_to_it >> 31);
  }

 private:
  __device__ static uint32_t popcount(uint32_t bits) { return __popc(bits); }
};

}  // namespace gpuops::cuda
