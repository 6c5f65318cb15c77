#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/order/cuda/batch_pass.cuh"
#include "ops/order/cuda/block_group.cuh"
#include "ops/order/cuda/reader.cuh"
#include "ops/order/cuda/warp_group.cuh"
#include "ops/order/solver.h"

namespace gpuops::cuda {

// A histogram has this many bins for each thread of the warp group.
inline constexpr int kBinsPerThread = 4;

// A block's own memory for its sample, and then for its stores.
template <class Key>
struct CandidateBuffer {
  Key* keys = nullptr;
  int capacity = 0;
  int sample_share = 0;
};

// The Solver's executor on a GPU. Either it is one warp group, and its slice is staged in shared
// memory, or it is one or more whole blocks that stream the slice from device memory. Each of those
// keeps its own copy of the state and its own part of each store.
//
// A streaming Executor must itself lie in shared memory, once for the block. Each thread's own copy
// would be spilled around every step, and all those spills would not fit in the caches.
template <class Key, bool kStreams>
class Executor {
 public:
  static constexpr int kGroup = kStreams ? 8 : 1;
  using State = SelectState<kGroup>;
  using Source = std::conditional_t<kStreams, SliceReader<Key>, KeyArray<Key>>;

  struct alignas(16) Memory {
    State state;
    WarpGroup::Memory warps;
    Sides sides[kGroup];
    Search::Place places[kGroup];
    int second_bins[kGroup];
    uint32_t below[kGroup];
    uint32_t stored[kGroup];
    int store_capacity;
  };

  // `bins` has room for `windows` histograms.
  __device__ Executor(const KeyCodec& codec, const Source& source, int group_size, Memory& memory,
                      uint32_t* bins, int windows, SharedPointer<BlockGroup> blocks = {},
                      CandidateBuffer<Key> candidates = {})
      : codec_(codec),
        source_(source),
        group_size_(group_size),
        memory_(&memory),
        bins_(bins),
        windows_(windows),
        blocks_(blocks),
        candidates_(candidates) {}

  __device__ State& state() const { return memory_->state; }
  __device__ bool answers() const { return thread_rank().part == 0; }
  __device__ int windows() const { return kStreams ? windows_ : 1; }
  __device__ int64_t sample_size() const {
    return kStreams ? candidates_.sample_share * thread_rank().parts : 0;
  }

  __device__ ThreadRank thread_rank() const {
    if constexpr (kStreams)
      return {warps().rank(), warps().size(), blocks_->rank(), blocks_->count()};
    return {warps().rank(), warps().size()};
  }

  template <class Body>
  __device__ void each(int count, Body body) const {
    warps().sync();
    if (warps().rank() < count) body(warps().rank());
    warps().sync();
  }

  __device__ void draw_sample() const {
    if constexpr (kStreams) {
      each(1,
           [&](int) { memory_->stored[0] = memory_->store_capacity = candidates_.sample_share; });
      run([](const Executor& executor) { executor.pool_counts(executor.copy_sample(), 0); });
    }
  }

  __device__ void filter(const Ordering& ordering, int count) const {
    if constexpr (kStreams) {
      each(count, [&](int i) {
        memory_->below[i] = memory_->stored[i] = 0;
        // Stores start on the boundaries of loads.
        if (i == 0)
          memory_->store_capacity = candidates_.capacity / count & -KeyArray<Key>::kPerLoad;
      });
    }
    uint32_t numbers = 0;
    with_order(codec_, kStreams ? ordering : Ordering::by_value(), [&](auto order) {
      numbers = run([=](const Executor& executor) { return executor.fill_stores(order, count); });
    });
    run([=](const Executor& executor) { executor.pool_counts(numbers, count); });
  }

  __device__ void refine(const Ordering& ordering, Search* given_searches, int given_count) const {
    const SharedPointer searches(given_searches);
    const int count = kStreams ? given_count : 1;
    for (int i = 0; i < count; ++i) own_bins(i) = {};
    each(count, [&](int i) { memory_->sides[i] = {}; });
    with_order(codec_, ordering, [&](auto order) {
      run([=](const Executor& executor) { executor.count_bins(order, searches.get(), count); });
    });
    warps().sync();
    run([=](const Executor& executor) { executor.conclude(searches.get(), count); });
  }

  __device__ Moments moments(const Ordering& ordering) const {
    const Moments own = codec_.with_values([&](auto value) {
      return run([=](const Executor& executor) {
        return own_moments(value, ordering, executor.source_, executor.thread_rank());
      });
    });
    return run([own](const Executor& executor) { return executor.pool_moments(own); });
  }

 private:
  // A streaming executor's steps are too large to inline, and each loop needs all the registers.
  template <class Step>
  __device__ auto run(Step step) const {
    if constexpr (kStreams) {
      return outlined(this, step);
    } else {
      return step(*this);
    }
  }

  // The step gets a copy, so that its stores to shared memory cannot seem to change the executor.
  template <class Step>
  __device__ __noinline__ static auto outlined(SharedPointer<const Executor> executor, Step step) {
    return step(Executor(executor[0]));
  }

  __device__ WarpGroup warps() const {
    return {kStreams ? WarpGroup::kLargest : group_size_, memory_->warps};
  }

  // Returns how many of this thread's keys lie below the last.
  __device__ uint32_t copy_sample() const {
    const int share = candidates_.sample_share;
    const int64_t stretch = source_.length() / sample_size();
    uint32_t numbers = 0;
#pragma unroll 2
    for (int i = warps().rank(); i < share; i += warps().size()) {
      const Key key = source_.key(sampled_index(thread_rank().part * share + i, stretch));
      candidates_.keys[i] = key;
      numbers += key != last_key();
    }
    return numbers;
  }

  // Returns how many of this thread's keys lie below the last.
  template <class Order>
  __device__ uint32_t fill_stores(Order order, int count) const {
    Memory& memory = memory_[0];
    uint32_t numbers = 0;
    for_each_batch_in(order, source_, thread_rank(), [&](const auto& batch, auto key_of_lane) {
      numbers += below_last_key(batch, last_key());
      if constexpr (kStreams) {
        const auto& ordered = order(batch);
#pragma unroll 1
        for (int i = 0; i < count; ++i) {
          const Bracket& bracket = memory.state.brackets[i];
          const Sorting lanes = sort_lanes(ordered, {bracket.low, bracket.high});
          const uint32_t below = __reduce_add_sync(kWholeWarp, __popc(lanes.below));
          if (lane_index() == 0) atomicAdd(memory.below + i, below);
          if (lanes.inside == 0) continue;
          const uint32_t slot = atomicAdd(memory.stored + i, __popc(lanes.inside));
          if (slot + __popc(lanes.inside) > memory.store_capacity) continue;
          // Registers cannot be indexed, so the few keys inside are read again, from the cache.
          Key* store = candidates_.keys + (i * memory.store_capacity + slot);
#pragma unroll 1
          for (uint32_t left = lanes.inside; left != 0; left &= left - 1) {
            *store++ = key_of_lane(__ffs(left) - 1);
          }
        }
      }
    });
    return numbers;
  }

  // Reads the slice once for all the searches that need it, and each store for its own.
  template <class Order>
  __device__ void count_bins(Order order, const Search* searches, int count) const {
    const int bits = bin_bits();
    const auto add = [&](const auto& ordered, int i) {
      if (searches[i].stage == Search::Stage::kSplit) {
        add_to_sides(ordered, searches[i], memory_->sides[i]);
      } else {
        add_to_bins(ordered, searches[i], bits, bins_.get() + (i << bits));
      }
    };
    uint32_t of_whole = kStreams ? 0 : 1;
#pragma unroll 1
    for (int i = 0; kStreams && i < count; ++i) {
      if (searches[i].is_done()) continue;
      if (searches[i].store == Search::kWholeSlice) {
        of_whole |= 1 << i;
      } else {
        for_each_batch_in(order, store(searches[i].store), thread_rank(),
                          [&](const auto& batch, auto) { add(order(batch), i); });
      }
    }
    if (of_whole == 0) return;
    for_each_batch_in(order, source_, thread_rank(), [&](const auto& batch, auto) {
      const auto& ordered = order(batch);
#pragma unroll 1
      for (uint32_t left = of_whole; left != 0; left &= left - 1) add(ordered, __ffs(left) - 1);
    });
  }

  __device__ int bin_bits() const { return __ffs(kBinsPerThread * warps().size()) - 1; }
  __device__ Key last_key() const { return static_cast<Key>(codec_.last_key()); }
  __device__ bool has_other_blocks() const { return kStreams && blocks_->count() > 1; }

  __device__ uint4& own_bins(int window) const {
    static_assert(kBinsPerThread == 4);
    return reinterpret_cast<uint4*>(bins_.get())[window * warps().size() + warps().rank()];
  }

  __device__ KeyArray<Key> store(int index) const {
    return {candidates_.keys + index * memory_->store_capacity,
            static_cast<int>(memory_->stored[index]), last_key()};
  }

  // Sets the state's below_last_key and that many brackets from the whole executor's counts.
  __device__ void pool_counts(uint32_t own_numbers, int count) const {
    Word numbers = warps().sum(own_numbers);
    const int i = warps().rank();
    Word counts[3] = {};
    if (kStreams && i < count) {
      const uint32_t stored = memory_->stored[i];
      counts[0] = memory_->below[i];
      counts[1] = stored;
      counts[2] = stored > static_cast<uint32_t>(memory_->store_capacity);
    }
    if (has_other_blocks()) {
      const GlobalScratch scratch = blocks_->scratch();
      if (i == 0) atomicAdd(scratch.word(3 * kGroup), numbers);
      for (int k = 0; k < 3 && i < count; ++k) atomicAdd(scratch.word(3 * i + k), counts[k]);
      blocks_->sync();
      if (i == 0) numbers = scratch.read(3 * kGroup);
      for (int k = 0; k < 3 && i < count; ++k) counts[k] = scratch.read(3 * i + k);
    }
    each(max(count, 1), [&](int) {
      if (i == 0) state().below_last_key = numbers;
      if (i == count) return;
      Bracket& bracket = state().brackets[i];
      bracket = {bracket.low, bracket.high, static_cast<int64_t>(counts[0]),
                 static_cast<int64_t>(counts[1]), counts[2] == 0};
    });
  }

  __device__ Moments pool_moments(Moments own) const {
    Moments sums = warps().sum(own);
    if (!has_other_blocks()) return sums;
    const GlobalScratch scratch = blocks_->scratch();
    if (warps().rank() == 0) *reinterpret_cast<Moments*>(scratch.moments(blocks_->rank())) = sums;
    blocks_->sync();
    sums = {};
    if (warps().rank() < blocks_->count()) {
      const double* words = scratch.moments(warps().rank());
      sums = {__ldcg(words), __ldcg(words + 1), __ldcg(words + 2), __ldcg(words + 3)};
    }
    return warps().sum(sums);
  }

  // Moves each search on by what the whole executor has found.
  __device__ void conclude(Search* searches, int count) const {
    const int bin_bits = this->bin_bits();
    using Count = std::conditional_t<kStreams, uint64_t, uint32_t>;
    const int own = warps().rank();
    const auto first_bin = [&](int window) { return (window << bin_bits) + own * kBinsPerThread; };
    const GlobalScratch scratch =
        has_other_blocks() ? blocks_->scratch() : GlobalScratch(nullptr, false);
    if (has_other_blocks()) {
#pragma unroll 2
      for (int bin = own; bin < count << bin_bits; bin += warps().size()) {
        if (bins_[bin] != 0) scratch.add_to_bin(bin, bins_[bin]);
      }
      if (own < count && searches[own].stage == Search::Stage::kSplit) {
        atomicMax(scratch.word(2 * own), memory_->sides[own].before);
        atomicMax(scratch.word(2 * own + 1), memory_->sides[own].complement_after);
      }
      blocks_->sync();
      if (own < count) memory_->sides[own] = {scratch.read(2 * own), scratch.read(2 * own + 1)};
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      if (searches[i].stage != Search::Stage::kCount) continue;
      const uint4 local = own_bins(i);
      Count sizes[] = {local.x, local.y, local.z, local.w};
      if (has_other_blocks()) {
#pragma unroll
        for (int k = 0; k < kBinsPerThread; ++k) sizes[k] = scratch.bin(first_bin(i) + k);
      }
      Count before = warps().sum_before(sizes[0] + sizes[1] + sizes[2] + sizes[3]);
      const auto rank = static_cast<Count>(searches[i].ranks.first);
      const Count second = rank + searches[i].ranks.gap;
#pragma unroll
      for (int k = 0; k < kBinsPerThread; before += sizes[k++]) {
        const int bin = first_bin(0) + k;
        if (rank - before < sizes[k]) {
          memory_->places[i] = {bin, static_cast<int64_t>(before), static_cast<int64_t>(sizes[k])};
        }
        if (second - before < sizes[k]) memory_->second_bins[i] = bin;
      }
    }
    each(count, [&](int i) {
      if (searches[i].stage == Search::Stage::kSplit) {
        searches[i].split(memory_->sides[i].before, ~memory_->sides[i].complement_after);
      } else if (!searches[i].is_done()) {
        searches[i].narrow(bin_bits, memory_->places[i], memory_->second_bins[i], true);
      }
    });
  }

  KeyCodec codec_;
  Source source_;
  int group_size_;
  SharedPointer<Memory> memory_;
  SharedPointer<uint32_t> bins_;
  int windows_;
  SharedPointer<BlockGroup> blocks_;
  CandidateBuffer<Key> candidates_;
};

}  // namespace gpuops::cuda
