#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/outliers/cuda/batch.cuh"
#include "ops/outliers/cuda/pack_test.cuh"
#include "ops/outliers/cuda/runs.cuh"
#include "ops/outliers/predicate.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The walk for any broadcasting. A block works out the interval of each run in its span once, into
// shared memory, while its first loads are in flight.
template <class Bits>
class Tiles {
 public:
  static constexpr int kTile = Span<Bits>::kTile;

  // Spans hold at most `most_tiles`, and fewer where runs are short.
  Tiles(const Predicate& predicate, int64_t most_tiles)
      : span_length_(kTile *
                     std::clamp<int64_t>(predicate.run.value() * kThreads / kTile, 1, most_tiles)),
        runs_(predicate.run, span_length_) {}

  __host__ __device__ int span_length() const { return span_length_; }
  size_t shared_bytes() const { return runs_.most_per_span() * sizeof(Interval<Bits>); }

  // The whole block must call this.
  template <class Visit>
  __device__ void walk(const Predicate& predicate, const Span<Bits>& span, Visit visit) const {
    Batch<Bits> batch = span.first_batch();
    Pack<Bits> packs[kPacks];
    batch.load(predicate.x, predicate.size, packs);

    const auto [first_run, phase, run_count] = runs_.of(predicate.run, span);
    auto* intervals = dynamic_shared<Interval<Bits>>();
#pragma unroll 1
    for (int run = threadIdx.x; run < run_count; run += kThreads) {
      intervals[run] = predicate.interval<Bits>(first_run + run);
    }
    __syncthreads();

    const OutsideTest<Bits> outside = predicate.test<Bits>();
    for (int done = 0;;) {
      Flags<Bits> flags[kPacks];
      const int run = runs_.at(phase + done);
      if (run_count == 1 || run == runs_.at(phase + done + kTile - 1)) {
        const auto bounds = PackBounds<Bits>::filled(intervals[run]);
#pragma unroll
        for (int i = 0; i < kPacks; ++i) flags[i] = test_pack(outside, packs[i], bounds);
      } else {
#pragma unroll
        for (int i = 0; i < kPacks; ++i) {
          const uint32_t position = phase + done + (i * kThreads + threadIdx.x) * kLanes<Bits>;
          flags[i] = test_pack(outside, packs[i], bounds_at(intervals, position));
        }
      }
      visit(batch, flags);
      done += kTile;
      if (done >= span.length()) return;
      batch.advance();
      batch.load(predicate.x, predicate.size, packs);
    }
  }

 private:
  __device__ PackBounds<Bits> bounds_at(const Interval<Bits>* intervals, uint32_t position) const {
    const int run = runs_.at(position);
    if (run == runs_.at(position + kLanes<Bits> - 1))
      return PackBounds<Bits>::filled(intervals[run]);
    Interval<Bits> lanes[kLanes<Bits>];
#pragma unroll
    for (int lane = 0; lane < kLanes<Bits>; ++lane)
      lanes[lane] = intervals[runs_.at(position + lane)];
    return {Pack<Bits>::from_lanes([&](int lane) { return lanes[lane].low; }),
            Pack<Bits>::from_lanes([&](int lane) { return lanes[lane].high; })};
  }

  int span_length_;
  Runs runs_;
};

}  // namespace gpuops::cuda
