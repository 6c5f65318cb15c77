#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/interval.h"
#include "numeric/ranks.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// Which threads form a team: a power of two of a warp's lanes, a whole block, or every n-th
// thread of a block. The last suits interleaved slices, which neighbouring lanes then read
// together.
enum class Seating { kInWarp, kBlock, kAcross };

// The threads that work on one slice. The teams of a warp run in step. Their size is chosen at run
// time, which rules out CUB.
template <Seating kSeating>
class Team {
 public:
  static constexpr bool kIsInWarp = kSeating == Seating::kInWarp;
  // Of a block whose teams are in warps.
  static constexpr int kThreads = 128;
  static constexpr int kMostTeams = kIsInWarp ? kThreads : kSeating == Seating::kAcross ? kWarp : 1;

  // With kAcross, a block has 2^across_bits teams.
  __device__ explicit Team(int size, int across_bits = 0)
      : size_(size), across_bits_(kSeating == Seating::kAcross ? across_bits : 0) {}

  __device__ int size() const { return size_; }
  __device__ int rank() const {
    return kIsInWarp ? threadIdx.x & (size_ - 1) : threadIdx.x >> across_bits_;
  }
  __device__ int index() const {
    return kIsInWarp ? threadIdx.x >> (__ffs(size_) - 1) : threadIdx.x & (across() - 1);
  }
  // If its block is the `block`-th to take slices.
  __device__ int64_t slice(int64_t block) const {
    return block * (kIsInWarp ? kThreads >> (__ffs(size_) - 1) : across()) + index();
  }

  __device__ void sync() const { kIsInWarp ? __syncwarp() : __syncthreads(); }

  // Takes what all of a team's threads agree on.
  __device__ bool holds_for_all_teams(bool own) const {
    return kSeating == Seating::kBlock ? own : __all_sync(kWholeWarp, own);
  }

  // These two are barriers too. Another must pass before either is called again.

  template <class Key>
  __device__ Interval<Key> hull(Interval<Key> own) const {
    const auto of_lanes = [&](Interval<Key> keys) -> Interval<Key> {
      return {~max_of_lanes<Key>(~keys.low, width(), across()),
              max_of_lanes(keys.high, width(), across())};
    };
    own = of_lanes(own);
    if constexpr (kIsInWarp) {
      sync();
      return own;
    } else {
      each_warp(own, blockDim.x / kWarp, [&](Interval<Key> other) {
        own = {min(own.low, other.low), max(own.high, other.high)};
      });
      return of_lanes(own);
    }
  }

  __device__ uint32_t sum_before(uint32_t own) const {
    uint32_t sum = own;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      if (distance * across() >= width()) break;
      const uint32_t earlier = __shfl_up_sync(kWholeWarp, sum, distance * across());
      if ((threadIdx.x & (width() - 1)) >= distance * across()) sum += earlier;
    }
    if constexpr (kIsInWarp) {
      sync();
    } else {
      uint32_t before = 0;
      each_warp(sum, threadIdx.x / kWarp, [&](uint32_t other) { before += other; });
      sum += warp_sum(before, across());
    }
    return sum - own;
  }

 private:
  __device__ int across() const { return 1 << across_bits_; }
  __device__ int width() const { return kIsInWarp ? size_ : kWarp; }

  // The team's lanes in this warp share out `visit(value)`, with the value that the team's last
  // lane has in each of the first `warps`.
  template <class T, class Visit>
  __device__ void each_warp(T own, int warps, Visit visit) const {
    __shared__ T of_warp[kWarp * kMostTeams];
    if (lane_index() >= kWarp - across()) of_warp[threadIdx.x / kWarp * across() + index()] = own;
    sync();
#pragma unroll(kSeating == Seating::kBlock ? 1 : 4)
    for (int i = lane_index(); i < warps * across(); i += kWarp) {
      visit(of_warp[i]);
      if (kSeating == Seating::kBlock) break;
    }
  }

  int size_;
  int across_bits_;
};

// How many teams of this size sit across a block, as a power of two. `neighbors` slices are
// interleaved.
inline int across_bits(int64_t neighbors, int size, int most_threads) {
  return std::min({bit_width(neighbors - 1), bit_width(kWarp - 1),
                   bit_width(std::max(most_threads / size, 1)) - 1});
}

}  // namespace gpuops::cuda
