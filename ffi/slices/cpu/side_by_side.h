// Short slices are worked on side by side, each in its own *lane* of a few vectors. Their element i
// lies at `i * kLanes + lane`.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/gather.h"

namespace gpuops::cpu {

// Up to kLanes neighbouring slices.
struct SideBySide {
  static constexpr int kLanes = 32;

  int64_t first;
  int count;
  int length;

  int size() const { return length * kLanes; }

  // Lanes with no slice get the array's first.
  template <class Bits, class To>
  void read(const Bits* array, const Indexer& start, const Indexer& element,
            To* __restrict to) const {
    each_row(start, element, [&](int row, int64_t offset, auto start_of) {
      for (int lane = 0; lane < kLanes; ++lane) to[row + lane] = array[offset + start_of(lane)];
    });
  }

  template <class From, class To>
  void write(const From* from, const Indexer& start, const Indexer& element,
             To* __restrict array) const {
    each_row(start, element, [&, count = count](int row, int64_t offset, auto start_of) {
      for (int lane = 0; lane < count; ++lane) array[offset + start_of(lane)] = from[row + lane];
    });
  }

 private:
  template <class Visit>
  void each_row(const Indexer& start, const Indexer& element, Visit visit) const {
    int64_t starts[kLanes] = {};
    for_each_stretch(start, first, count, [&](int64_t done, int64_t lanes, int64_t offset) {
      for (int64_t i = 0; i < lanes; ++i) starts[done + i] = offset + i * start.step();
    });
    const bool are_adjacent =
        count == kLanes && start.step() == 1 && start.stretch_from(first) >= kLanes;
    for (int i = 0; i < length; ++i) {
      are_adjacent ? visit(i * kLanes, element.offset(i) + starts[0], std::identity())
                   : visit(i * kLanes, element.offset(i), [&](int lane) { return starts[lane]; });
    }
  }
};

// Calls `body(SideBySide)` for all slices, on the pool's threads.
template <class Body>
void side_by_side(const ThreadPool& pool, int64_t slices, int length, Body body) {
  constexpr int64_t kElementsPerTask = 1 << 14;
  constexpr int64_t kLanes = SideBySide::kLanes;
  // Two of them may share a cache line.
  const int64_t grain = round_up(ceil_div<int64_t>(kElementsPerTask, length + 1), 2 * kLanes);
  parallel_for(pool, slices, grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += kLanes)
      body(SideBySide{first, static_cast<int>(std::min(kLanes, end - first)), length});
  });
}

}  // namespace gpuops::cpu
