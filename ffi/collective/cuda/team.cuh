#pragma once

#include <cstdint>

#include "numeric/interval.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The threads that work on one slice: a whole block, or else a power of two of a warp's lanes. The
// teams of a warp run in step. Their size is chosen at run time, which rules out CUB.
template <bool kIsBlock>
class Team {
 public:
  // Of a block that holds several.
  static constexpr int kThreads = 128;

  __device__ explicit Team(int size) : size_(size) {}

  __device__ int size() const { return size_; }
  __device__ int rank() const { return kIsBlock ? threadIdx.x : threadIdx.x & (size_ - 1); }
  __device__ int index() const { return kIsBlock ? 0 : threadIdx.x >> (__ffs(size_) - 1); }
  __device__ int64_t slice() const {
    return kIsBlock ? blockIdx.x : int64_t{blockIdx.x} * (kThreads >> (__ffs(size_) - 1)) + index();
  }

  __device__ void sync() const { kIsBlock ? __syncthreads() : __syncwarp(); }

  // Takes what all of a team's threads agree on.
  __device__ bool holds_for_all_teams(bool own) const {
    return kIsBlock ? own : __all_sync(kWholeWarp, own);
  }

  // These two are barriers too. Another must pass before either is called again.

  template <class Key>
  __device__ Interval<Key> hull(Interval<Key> own) const {
    const auto of_lanes = [](Interval<Key> keys, int width) -> Interval<Key> {
      return {~max_of_lanes<Key>(~keys.low, width), max_of_lanes(keys.high, width)};
    };
    own = of_lanes(own, kIsBlock ? kWarp : size_);
    if constexpr (kIsBlock) {
      __shared__ Interval<Key> of_warp[kWarp];
      if (lane_index() == 0) of_warp[threadIdx.x / kWarp] = own;
      sync();
      return of_lanes(lane_index() * kWarp < size_ ? of_warp[lane_index()] : own, kWarp);
    } else {
      sync();
      return own;
    }
  }

  __device__ uint32_t sum_before(uint32_t own) const {
    const int width = kIsBlock ? kWarp : size_;
    uint32_t sum = own;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance >= width) break;
      const uint32_t earlier = __shfl_up_sync(kWholeWarp, sum, distance);
      if ((threadIdx.x & (width - 1)) >= distance) sum += earlier;
    }
    if constexpr (kIsBlock) {
      __shared__ uint32_t of_warp[kWarp];
      if (lane_index() == kWarp - 1) of_warp[threadIdx.x / kWarp] = sum;
      sync();
      sum += warp_sum(lane_index() < threadIdx.x / kWarp ? of_warp[lane_index()] : 0);
    } else {
      sync();
    }
    return sum - own;
  }

 private:
  int size_;
};

}  // namespace gpuops::cuda
