#pragma once

#include <cstdint>

#include "ops/order/cuda/batch_pass.cuh"
#include "ops/order/cuda/warp_group.cuh"
#include "ops/order/search.h"

namespace gpuops::cuda {

// A histogram has this many bins for each thread of the warp group, which it reads as one uint4.
inline constexpr int kBinsPerThread = 4;

__device__ inline int bin_bits(const WarpGroup& warps) {
  return __ffs(kBinsPerThread * warps.size()) - 1;
}

// What one pass finds for one search.
struct Finding {
  Sides sides;
  Search::Place place;
  int second_bin;

  // The whole warp must call this.
  template <class Batch>
  __device__ void add(const Batch& batch, const Search& search, int bits, uint32_t* bins) {
    if (search.stage == Search::Stage::kSplit) {
      add_to_sides(batch, search, sides);
    } else {
      add_to_bins(batch, search, bits, bins);
    }
  }

  // Finds the bins of the two ranks, from the sizes of each thread's own. All must call this.
  template <class Count>
  __device__ void locate(const WarpGroup& warps, const Count (&sizes)[kBinsPerThread],
                         const Ranks& ranks) {
    Count before = warps.sum_before(sizes[0] + sizes[1] + sizes[2] + sizes[3]);
    const auto first = static_cast<Count>(ranks.first);
    const Count second = first + ranks.gap;
#pragma unroll
    for (int k = 0; k < kBinsPerThread; before += sizes[k++]) {
      const int bin = warps.rank() * kBinsPerThread + k;
      if (first - before < sizes[k]) {
        place = {bin, static_cast<int64_t>(before), static_cast<int64_t>(sizes[k])};
      }
      if (second - before < sizes[k]) second_bin = bin;
    }
  }

  __device__ void advance(Search& search, int bits) const {
    if (search.stage == Search::Stage::kSplit) {
      search.split(sides.before, ~sides.complement_after);
    } else if (!search.is_done()) {
      search.narrow(bits, place, second_bin, true);
    }
  }
};

}  // namespace gpuops::cuda
