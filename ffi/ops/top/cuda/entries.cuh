#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "collective/cuda/merge_sort.cuh"
#include "collective/cuda/team.cuh"

namespace gpuops::cuda {

// A team's chosen scores in shared memory, each with its place among those that were searched.
template <class Key>
class Entries {
 public:
  static int64_t fewest_threads(int64_t count) {
    return count > kAlwaysCounted ? ceil_div<int64_t>(count, kRun) : 0;
  }
  static int bytes(int count) { return (round_up(count, kRun) + 1) * sizeof(Entry); }

  __device__ Entries(std::byte* memory, int count)
      : all_(reinterpret_cast<Entry*>(memory)), count_(count) {}

  __device__ void set(int index, Key score, int place) const {
    all_[index] = Entry{~score} << kKeyBits | static_cast<uint32_t>(place);
  }

  // Calls `visit(rank, score, place)` once for each, on any thread. They must all have been set,
  // and the whole block must call this.
  template <Seating kSeating, class Visit>
  __device__ void rank(const Team<kSeating>& team, Visit visit) const {
    // So few, for each thread or in all, are ranked sooner by counting the better ones.
    const bool counts = count_ <= kAlwaysCounted || count_ <= std::min(team.size(), 128);
    if (!counts) sort(team.rank());
#pragma unroll 1
    for (int i = team.rank(); i < count_; i += team.size()) {
      const Entry own = all_[i];
      int rank = counts ? 0 : i;
#pragma unroll 4
      for (int other = 0; other < (counts ? count_ : 0); ++other) rank += all_[other] < own;
      visit(rank, ~static_cast<Key>(own >> kKeyBits), static_cast<int>(own));
    }
  }

 private:
  // The best sorts first.
  using Entry = std::conditional_t<sizeof(Key) == 4, uint64_t, __uint128_t>;
  static constexpr int kKeyBits = 8 * sizeof(Key);
  static constexpr int kAlwaysCounted = 16;
  // Of each thread that sorts. Odd, so that neighbouring runs start in different banks.
  static constexpr int kRun = 32 / sizeof(Key) + 1;

  __device__ void sort(int rank) const {
    const int first = rank * kRun;
    if (first < count_) {
      Entry run[kRun];
#pragma unroll
      for (int i = 0; i < kRun; ++i) run[i] = first + i < count_ ? all_[first + i] : ~Entry{0};
      sort_registers<kRun>(run);
#pragma unroll
      for (int i = 0; i < kRun; ++i) all_[first + i] = run[i];
    }
    merge_runs<kRun>(first < count_ ? all_ : nullptr, rank, ceil_div(count_, kRun));
  }

  Entry* all_;
  int count_;
};

}  // namespace gpuops::cuda
