#include "ops/order/statistic.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/order/cpu/executor.h"
#include "ops/order/sorted.h"

namespace gpuops {
namespace {

constexpr int64_t kLongestSorted = 256;
// The slices that are sorted side by side, one in each lane of a few vectors.
constexpr int64_t kLanes = 16;
constexpr int64_t kElementsPerTask = int64_t{1} << 14;

using Network = std::vector<std::pair<int, int>>;

template <class Key>
void exchange_lanes(Key* __restrict first, Key* __restrict second) {
#pragma GCC unroll 1
  for (int lane = 0; lane < kLanes; ++lane) {
    const Key a = first[lane];
    const Key b = second[lane];
    first[lane] = std::min(a, b);
    second[lane] = std::max(a, b);
  }
}

// Sorts up to kLanes slices, each in its own lane of `keys`.
template <class Key>
void sort_side_by_side(const Slices& slices, const Network& network, int64_t first, int count,
                       Key* keys) {
  if (count < kLanes) std::fill_n(keys, slices.length * kLanes, 0);
  cpu::vectorized([&] {
    for (int lane = 0; lane < count; ++lane) {
      cpu::SliceReader<Key>(slices, first + lane).read(0, slices.length, keys + lane, kLanes);
    }
    for (const auto& [i, j] : network) exchange_lanes(keys + i * kLanes, keys + j * kLanes);
  });
}

template <class Key, class Parameters>
void solve_short(const Statistic<Parameters>& op, const ThreadPool& pool, int64_t grain) {
  const auto length = static_cast<int>(op.slices.length);
  Network network;
  for_each_comparator(length, [&](int i, int j) { network.emplace_back(i, j); });
  cpu::parallel_for(pool, op.slices.count, grain, [&](int64_t begin, int64_t end) {
    alignas(64) Key keys[kLongestSorted * kLanes];
    for (int64_t first = begin; first < end; first += kLanes) {
      const int count = std::min<int64_t>(kLanes, end - first);
      sort_side_by_side(op.slices, network, first, count, keys);
      for (int lane = 0; lane < count; ++lane) {
        const SortedSlice<Key, kLanes> sorted(op.slices.codec, keys + lane, length);
        const KeyRange kept = sorted.solve(op.parameters, first + lane);
        if (!op.has_mask()) continue;
        cpu::SliceReader<Key>(op.slices, first + lane).write_mask(0, length, kept, op.mask);
      }
    }
  });
}

template <class Key, class Parameters>
void solve_long(const Statistic<Parameters>& op, const ThreadPool& pool, int64_t grain) {
  Workspace workspace = op.workspace;
  const int64_t share = workspace.capacity_for<Key>() / op.slices.count;
  Key* candidates = workspace.take<Key>(share * op.slices.count);
  cpu::parallel_for(pool, op.slices.count, grain, [&](int64_t begin, int64_t end) {
    cpu::Executor<Key> executor(pool, op.slices, op.parameters.tasks_per_slice());
    for (int64_t slice = begin; slice < end; ++slice) {
      executor.take(slice, {candidates + slice * share, static_cast<size_t>(share)});
      Solver(executor, op.slices.codec).solve(op.parameters, slice);
      if (op.has_mask()) executor.write_mask(op.mask);
    }
  });
}

}  // namespace

template <class Parameters>
void Statistic<Parameters>::run(const ThreadPool& pool) const {
  if (slices.count == 0) return;
  int64_t grain = ceil_div(kElementsPerTask, slices.length + 1);
  // Slices that share cache lines go to one thread, if that leaves enough for the others.
  if (slices.are_interleaved() && slices.count >= 4 * kLanes * pool.thread_count) {
    grain = round_up<int64_t>(grain, 4 * kLanes);
  }
  with_key_type(slices.codec.type(), [&]<class Key>(Key) {
    if (slices.length <= kLongestSorted) return solve_short<Key>(*this, pool, grain);
    solve_long<Key>(*this, pool, grain);
  });
}

template void Statistic<QuantileParameters>::run(const ThreadPool&) const;
template void Statistic<ClipParameters>::run(const ThreadPool&) const;

}  // namespace gpuops
