#pragma once

#include <algorithm>
#include <cstdint>

#include "common/predicate.h"
#include "cuda/launch.cuh"
#include "cuda/pack_test.cuh"

namespace gpuops::cuda {

// Numbers the runs that a tile overlaps, in 32-bit arithmetic.
template <int kTileSize>
class TileRuns {
 public:
  static_assert(kTileSize <= 1 << 15, "the reciprocal is exact only up to here");

  // A run longer than a tile acts as one of a tile's length that ends at the same place.
  explicit TileRuns(Divisor run)
      : run_(run),
        length_(static_cast<uint32_t>(std::min<int64_t>(run.value(), kTileSize))),
        reciprocal_(ceil_div(uint32_t{1} << 31, length_)) {}

  int most_per_tile() const { return (length_ + kTileSize - 2) / length_ + 1; }

  class Tile {
   public:
    __device__ Tile(const TileRuns& runs, int64_t start)
        : first_run(runs.run_.quotient(start)), reciprocal_(runs.reciprocal_) {
      const int64_t left = (first_run + 1) * runs.run_.value() - start;
      phase_ = runs.length_ - static_cast<uint32_t>(std::min<int64_t>(left, runs.length_));
    }

    // The run, counted from first_run, of the element this far into the tile.
    __device__ int run_of(uint32_t position) const {
      return __umulhi(2 * (phase_ + position), reciprocal_);
    }

    int64_t first_run;

   private:
    uint32_t reciprocal_;
    uint32_t phase_;
  };

 private:
  Divisor run_;
  uint32_t length_;
  uint32_t reciprocal_;
};

// Evaluates a predicate with any broadcasting, a tile of consecutive elements to a block. The block
// works out each run's interval once, in shared memory, while the tile's loads are in flight.
template <class Bits, int kThreads, int kPacks>
class Tiles {
 public:
  static constexpr int kSize = kThreads * kPacks * kLanes<Bits>;

  explicit Tiles(const Predicate& predicate) : runs_(predicate.run), size_(predicate.size) {}

  LaunchShape launch_shape() const {
    return {ceil_div<int64_t>(size_, kSize), kThreads,
            runs_.most_per_tile() * sizeof(Interval<Bits>)};
  }

  // How far into the tile this thread's i-th pack lies.
  __device__ static int position(int i) { return (i * kThreads + threadIdx.x) * kLanes<Bits>; }

  // The whole block must call this. Flags past the end of the frame mean nothing.
  __device__ void test(const Predicate& predicate, int64_t start,
                       Flags<Bits> (&flags)[kPacks]) const {
    Pack<Bits> packs[kPacks];
    load_packs(predicate.x, size_, start + position(0), kThreads * kLanes<Bits>, size_, packs);

    const typename TileRuns<kSize>::Tile tile(runs_, start);
    const int run_count = tile.run_of(std::min(size_ - start, int64_t{kSize}) - 1) + 1;
    auto* intervals = dynamic_shared<Interval<Bits>>();
#pragma unroll 1
    for (int run = threadIdx.x; run < run_count; run += kThreads) {
      intervals[run] = predicate.interval<Bits>(tile.first_run + run);
    }
    __syncthreads();

    const OutsideTest<Bits> outside = predicate.test<Bits>();
    if (run_count == 1) {
      const auto bounds = PackBounds<Bits>::filled(intervals[0]);
#pragma unroll
      for (int i = 0; i < kPacks; ++i) flags[i] = test_pack(outside, packs[i], bounds);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      flags[i] = test_pack(outside, packs[i], bounds_at(tile, intervals, position(i)));
    }
  }

 private:
  __device__ static PackBounds<Bits> bounds_at(const typename TileRuns<kSize>::Tile& tile,
                                               const Interval<Bits>* intervals, int position) {
    const int run = tile.run_of(position);
    if (run == tile.run_of(position + kLanes<Bits> - 1)) {
      return PackBounds<Bits>::filled(intervals[run]);
    }
    Interval<Bits> lanes[kLanes<Bits>];
#pragma unroll
    for (int lane = 0; lane < kLanes<Bits>; ++lane)
      lanes[lane] = intervals[tile.run_of(position + lane)];
    return {Pack<Bits>::from_lanes([&](int lane) { return lanes[lane].low; }),
            Pack<Bits>::from_lanes([&](int lane) { return lanes[lane].high; })};
  }

  TileRuns<kSize> runs_;
  int64_t size_;
};

}  // namespace gpuops::cuda
