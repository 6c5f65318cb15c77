#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/outliers/cpu/block_tester.h"
#include "ops/outliers/cpu/direct.h"
#include "ops/outliers/predicate.h"
#include "runtime/cpu/parallel.h"

namespace gpuops::cpu {

// Cuts a loop shape into *strips* of blocks. Where bounds repeat, the blocks of a strip lie one
// above the other, a whole number of periods apart, and share their intervals.
class Strips {
 public:
  static constexpr int64_t kRows = 64;

  struct Strip {
    int64_t start;
    int64_t end;
    int64_t width;
  };

  explicit Strips(const Slicing& slicing)
      : repeating_(slicing.inner > 1 && slicing.segment() >= kSmallestSegment),
        segment_(repeating_ ? slicing.segment() : std::max<int64_t>(slicing.size(), 1)),
        pitch_(repeating_ ? slicing.inner * periods_per_row(slicing) : kBlock),
        across_(ceil_div(pitch_, kBlock)),
        down_(ceil_div(segment_, pitch_ * kRows)),
        count_(slicing.size() / segment_ * across_ * down_) {}

  bool repeating() const { return repeating_; }
  int64_t count() const { return count_; }
  // The distance between a strip's blocks.
  int64_t pitch() const { return pitch_; }
  int64_t mean_size() const { return ceil_div(segment_, across_ * down_); }

  // The number of blocks that have the same intervals.
  int64_t repeats() const { return repeating_ ? ceil_div(segment_, pitch_) : 1; }
  // Whether a strip lies below the one before it, and so has that one's intervals.
  bool continues(int64_t index) const { return repeating_ && index % down_ != 0; }

  Strip operator[](int64_t index) const {
    const int64_t column = index / down_ % across_ * kBlock;
    const int64_t segment_start = index / down_ / across_ * segment_;
    const int64_t top = segment_start + index % down_ * pitch_ * kRows;
    return {top + column, std::min(top + pitch_ * kRows, segment_start + segment_),
            std::min(kBlock, pitch_ - column)};
  }

 private:
  static constexpr int64_t kSmallestSegment = 128;

  // Rows as wide as a block, unless that leaves too few of them to repay the intervals.
  static int64_t periods_per_row(const Slicing& slicing) {
    const int64_t width = std::clamp(slicing.segment() / kRows, kSmallestSegment / 2, kBlock);
    return std::max<int64_t>(width / slicing.inner, 1);
  }

  bool repeating_;
  int64_t segment_;
  int64_t pitch_;
  int64_t across_;
  int64_t down_;
  int64_t count_;
};

// One thread's way through one strip.
template <class Bits>
class StripWalk {
 public:
  StripWalk(const Strips& strips, int64_t index, BlockTester<Bits>& tester, bool prepared)
      : strips_(strips), strip_(strips[index]), tester_(tester), prepared_(prepared) {}

  bool repeating() const { return strips_.repeating(); }
  // The start and the length of the first block, which is as long as any.
  int64_t start() const { return strip_.start; }
  int64_t width() const { return std::clamp<int64_t>(strip_.end - strip_.start, 0, strip_.width); }

  // Calls `visit(tester, start, count)` for each block, with the tester prepared for it.
  template <class Visit>
  void for_each_block(Visit visit) {
    for (int64_t start = strip_.start; start < strip_.end; start += strips_.pitch()) {
      const int64_t count = std::min(strip_.width, strip_.end - start);
      if (!prepared_) tester_.prepare(start, count);
      prepared_ = repeating();
      visit(tester_, start, count);
    }
  }

 private:
  const Strips& strips_;
  Strips::Strip strip_;
  BlockTester<Bits>& tester_;
  bool prepared_;
};

// Calls `visit(StripWalk&)` for every strip of the loop shape, on the pool's threads. The
// predicate is of rows, and the bounds repeat in the slicing's columns.
template <class Bits, class Visit>
void walk(const ThreadPool& pool, const Predicate& predicate, const Slicing& slicing, Visit visit) {
  const Strips strips(slicing);
  // A direct test looks its bounds up for each block, which narrow blocks do not repay.
  const bool direct =
      strips.pitch() >= kBlock / 4 && suits_direct_test(predicate, strips.repeats());
  int64_t grain = kTaskBytes / (strips.mean_size() * predicate.x.type.bytes);
  if (strips.repeating()) {
    // Each task finds its intervals anew, so there are just enough to even out the threads' loads.
    const int64_t task_count = 8 * std::max<int64_t>(pool.thread_count, 1);
    grain = std::max(grain, strips.count() / task_count);
  }
  parallel_for(pool, strips.count(), grain, [&](int64_t first, int64_t last) {
    BlockTester<Bits> tester(predicate, direct);
    for (int64_t index = first; index < last; ++index) {
      const bool prepared = index != first && strips.continues(index);
      StripWalk<Bits> strip(strips, index, tester, prepared);
      visit(strip);
    }
  });
}

}  // namespace gpuops::cpu
