#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "common/predicate.h"
#include "cuda/batch.cuh"
#include "cuda/launch.cuh"
#include "cuda/pack_test.cuh"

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
        // A run that is longer than a span acts as one of a span's length with the same end.
        run_length_(std::min<int64_t>(predicate.run.value(), span_length_)),
        shift_(std::bit_width(run_length_ - 1)),
        reciprocal_(ceil_div<uint64_t>(uint64_t{1} << (31 + shift_), run_length_)) {}

  __host__ __device__ int span_length() const { return span_length_; }
  size_t shared_bytes() const {
    return ((run_length_ + span_length_ - 2) / run_length_ + 1) * sizeof(Interval<Bits>);
  }

  // The whole block must call this.
  template <class Visit>
  __device__ void walk(const Predicate& predicate, const Span<Bits>& span, Visit visit) const {
    Batch<Bits> batch = span.first_batch();
    Pack<Bits> packs[kPacks];
    batch.load(predicate.x, predicate.size, packs);

    const int64_t first_run = predicate.run.quotient(span.origin);
    const int64_t left = (first_run + 1) * predicate.run.value() - span.origin;
    const uint32_t phase = run_length_ - std::min<int64_t>(left, run_length_);
    const int run_count = run_at(phase + span.length() - 1) + 1;
    auto* intervals = dynamic_shared<Interval<Bits>>();
#pragma unroll 1
    for (int run = threadIdx.x; run < run_count; run += kThreads) {
      intervals[run] = predicate.interval<Bits>(first_run + run);
    }
    __syncthreads();

    const OutsideTest<Bits> outside = predicate.test<Bits>();
    for (int done = 0;;) {
      Flags<Bits> flags[kPacks];
      const int run = run_at(phase + done);
      if (run_count == 1 || run == run_at(phase + done + kTile - 1)) {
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
  // Divisor's method in 32 bits. Positions count from the start of the span's first run.
  __device__ int run_at(uint32_t position) const {
    return __umulhi(2 * position, reciprocal_) >> shift_;
  }

  __device__ PackBounds<Bits> bounds_at(const Interval<Bits>* intervals, uint32_t position) const {
    const int run = run_at(position);
    if (run == run_at(position + kLanes<Bits> - 1)) return PackBounds<Bits>::filled(intervals[run]);
    Interval<Bits> lanes[kLanes<Bits>];
#pragma unroll
    for (int lane = 0; lane < kLanes<Bits>; ++lane)
      lanes[lane] = intervals[run_at(position + lane)];
    return {Pack<Bits>::from_lanes([&](int lane) { return lanes[lane].low; }),
            Pack<Bits>::from_lanes([&](int lane) { return lanes[lane].high; })};
  }

  int span_length_;
  uint32_t run_length_;
  int shift_;
  uint32_t reciprocal_;
};

}  // namespace gpuops::cuda
