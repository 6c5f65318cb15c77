#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <numeric>

#include "ops/outliers/cuda/batch.cuh"
#include "ops/outliers/cuda/pack_test.cuh"
#include "ops/outliers/predicate.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The elements that one block of Strips is responsible for.
struct Strip {
  int64_t corner;  // Aligned to a pack, so it may lie just before `begin`.
  int64_t begin;
  int64_t end;
  int64_t first_row;  // The corner's column in the segment's first row.
  int width;          // In elements.
};

// The walk for bounds that repeat, such as per-column ones.
//
// Each segment is seen as a matrix whose pitch is a multiple of both the period and the pack. So
// packs are aligned even where rows are not, and those in one column have the same bounds. A block
// takes a *strip* of columns, and each thread walks down one with its bounds in registers.
template <class Bits>
class Strips {
 public:
  // A thread visits no more batches than this.
  static constexpr int64_t kTallest = 8;

  // Whether there is enough repetition for this to beat Tiles.
  static bool suits(Repetition repetition, int64_t run_length) {
    return run_length < kLongRun && repetition.segment >= kSmallestSegment &&
           repetition.segment >= 2 * std::lcm(repetition.period, kPack);
  }

  Strips(int64_t size, Repetition repetition)
      : segment_(repetition.segment), pitch_(choose_pitch(repetition)) {
    const int64_t lead_in = segment_ % kPack == 0 ? 0 : kPack - 1;
    const int64_t rows = ceil_div(segment_ + lead_in, pitch_);
    const int64_t columns = pitch_ / kPack;
    const int64_t per_thread = kPacks * batches_per_block(size / Span<Bits>::kTile, kTallest);
    // Few rows leave work for few threads in each column, so widen the strip.
    const int64_t per_column = std::clamp<int64_t>(rows / per_thread, 1, kThreads / kWarp);
    const uint64_t strip_columns = std::min<int64_t>(kThreads / per_column, columns);
    column_bits_ = std::bit_width(strip_columns - 1);
    across_ = Divisor(ceil_div(columns, int64_t{1} << column_bits_));
    down_ = Divisor(ceil_div(rows, (kThreads >> column_bits_) * per_thread));
    rows_per_strip_ = ceil_div(rows, down_.value());
    block_count_ = size / segment_ * across_.value() * down_.value();
  }

  __host__ __device__ int widest() const { return kPack << column_bits_; }
  LaunchShape launch_shape() const { return {block_count_, kThreads, 2 * sizeof(Bits) * widest()}; }

  // Whether one column of one strip has all the repeats of an element.
  bool holds_all_repeats(Repetition repetition) const {
    return pitch_ == repetition.period && down_.value() == 1;
  }

  __device__ Strip strip_of_block() const {
    const int64_t band = across_.quotient(blockIdx.x);
    const int64_t segment = down_.quotient(band);
    const int64_t left = (blockIdx.x - band * across_.value()) * widest();
    const int64_t begin = segment * segment_;
    const int64_t origin = begin & -kPack;
    const int64_t top = origin + (band - segment * down_.value()) * rows_per_strip_ * pitch_;
    return {top + left, begin, std::min(top + rows_per_strip_ * pitch_, begin + segment_),
            origin + left, static_cast<int>(std::min<int64_t>(widest(), pitch_ - left))};
  }

  // An element of the segment that lies in this column of the strip.
  __device__ int64_t sample(const Strip& strip, int column) const {
    const int64_t index = strip.first_row + column;
    return index < strip.begin ? index + pitch_ : index;
  }

  // How far into the strip's rows this thread's packs lie.
  __device__ int column() const { return (threadIdx.x & ((1 << column_bits_) - 1)) * kPack; }

  // The whole block must call this.
  template <class Visit>
  __device__ void walk(const Predicate& predicate, const Strip& strip, Visit visit) const {
    const bool active = column() < strip.width;
    Batch<Bits> batch{strip.corner + (threadIdx.x >> column_bits_) * pitch_ + column(),
                      (kThreads >> column_bits_) * pitch_, strip.begin, strip.end};
    Pack<Bits> packs[kPacks];
    if (active) batch.load(predicate.x, predicate.size, packs);

    Bits* lows = dynamic_shared<Bits>();
    Bits* highs = lows + widest();
    int64_t known_run = -1;
    Interval<Bits> interval{};
#pragma unroll 1
    for (int i = threadIdx.x; i < strip.width; i += kThreads) {
      const int64_t run = predicate.run.quotient(sample(strip, i));
      if (run != known_run) interval = predicate.interval<Bits>(known_run = run);
      lows[i] = interval.low;
      highs[i] = interval.high;
    }
    __syncthreads();
    if (!active) return;

    const PackBounds<Bits> bounds{*reinterpret_cast<const Pack<Bits>*>(lows + column()),
                                  *reinterpret_cast<const Pack<Bits>*>(highs + column())};
    const OutsideTest<Bits> outside = predicate.test<Bits>();
    while (true) {
      Flags<Bits> flags[kPacks];
#pragma unroll
      for (int i = 0; i < kPacks; ++i) flags[i] = test_pack(outside, packs[i], bounds);
      visit(batch, flags);
      batch.advance();
      if (batch.first >= batch.end) return;
      batch.load(predicate.x, predicate.size, packs);
    }
  }

 private:
  static constexpr int64_t kPack = kLanes<Bits>;
  // From this length on, most packs lie within one run, which Tiles handles at full speed.
  static constexpr int64_t kLongRun = 16 * kPack;
  static constexpr int64_t kSmallestSegment = kThreads * kPack;
  static constexpr int64_t kManyRows = 256;

  // Rows that start on a warp's boundary coalesce best, if that leaves enough of them.
  static int64_t choose_pitch(Repetition repetition) {
    for (int64_t alignment = kWarp * kPack; alignment > kPack; alignment /= 2) {
      const int64_t pitch = std::lcm(repetition.period, alignment);
      if (repetition.segment / pitch >= kManyRows) return pitch;
    }
    return std::lcm(repetition.period, kPack);
  }

  int64_t segment_;
  int64_t pitch_;
  int64_t rows_per_strip_;
  int column_bits_;
  Divisor across_;
  Divisor down_;
  int64_t block_count_;
};

}  // namespace gpuops::cuda
