#pragma once

#include <cstdint>

#include "ops/order/cuda/bins.cuh"
#include "ops/order/cuda/block_group.cuh"
#include "ops/order/cuda/reader.cuh"
#include "ops/order/solver.h"

namespace gpuops::cuda {

// A block's own memory for its sample, and then for its stores.
template <class Key>
struct CandidateBuffer {
  Key* keys = nullptr;
  int capacity = 0;
  int sample_share = 0;
};

// The Solver's executor for a long slice: one or more whole blocks that stream it from device
// memory. Each keeps its own copy of the state and its own part of each store.
//
// It must itself lie in shared memory, once for the block. Each thread's own copy would be spilled
// around every step, and all those spills would not fit in the caches.
template <class Key>
class StreamingExecutor {
 public:
  static constexpr int kGroup = 8;
  using State = SelectState<kGroup>;

  struct alignas(16) Memory {
    State state;
    WarpGroup::Memory warps;
    Finding findings[kGroup];
    uint32_t below[kGroup];
    uint32_t stored[kGroup];
    int store_capacity;
  };

  // `bins` has room for `windows` histograms.
  __device__ StreamingExecutor(const KeyCodec& codec, const SliceReader<Key>& source,
                               Memory& memory, uint32_t* bins, int windows,
                               SharedPointer<BlockGroup> blocks, CandidateBuffer<Key> candidates)
      : codec_(codec),
        source_(source),
        memory_(&memory),
        bins_(bins),
        windows_(windows),
        blocks_(blocks),
        candidates_(candidates) {}

  __device__ State& state() const { return memory_->state; }
  __device__ bool answers() const { return blocks_->rank() == 0; }
  __device__ int windows() const { return windows_; }
  __device__ int64_t sample_size() const { return candidates_.sample_share * blocks_->count(); }

  __device__ ThreadRank thread_rank() const {
    return {warps().rank(), warps().size(), blocks_->rank(), blocks_->count()};
  }

  template <class Body>
  __device__ void each(int count, Body body) const {
    warps().each(count, body);
  }

  __device__ void draw_sample() const {
    each(1, [&](int) { memory_->stored[0] = memory_->store_capacity = candidates_.sample_share; });
    outlined(this, [](const Self& self) { self.pool_counts(self.copy_sample(), 0); });
  }

  __device__ void filter(const Ordering& ordering, int count) const {
    each(count, [&](int i) {
      memory_->below[i] = memory_->stored[i] = 0;
      // Stores start on the boundaries of loads.
      if (i == 0) memory_->store_capacity = candidates_.capacity / count & -KeyArray<Key>::kPerLoad;
    });
    uint32_t numbers = 0;
    with_order(codec_, ordering, [&](auto order) {
      numbers = outlined(this, [=](const Self& self) { return self.fill_stores(order, count); });
    });
    outlined(this, [=](const Self& self) { self.pool_counts(numbers, count); });
  }

  __device__ void refine(const Ordering& ordering, Search* given_searches, int count) const {
    const SharedPointer searches(given_searches);
    for (int i = 0; i < count; ++i) own_bins(i) = {};
    each(count, [&](int i) { memory_->findings[i].sides = {}; });
    with_order(codec_, ordering, [&](auto order) {
      outlined(this, [=](const Self& self) { self.count_bins(order, searches.get(), count); });
    });
    warps().sync();
    outlined(this, [=](const Self& self) { self.conclude(searches.get(), count); });
  }

  __device__ Moments moments(const Ordering& ordering) const {
    const Moments own = codec_.with_values([&](auto value) {
      return outlined(this, [=](const Self& self) {
        return own_moments(value, ordering, self.source_, self.thread_rank());
      });
    });
    return outlined(this, [own](const Self& self) { return self.pool_moments(own); });
  }

 private:
  using Self = StreamingExecutor;

  // The steps are too large to inline, and each loop needs all the registers. A step gets a copy of
  // the executor, so that its stores to shared memory cannot seem to change that.
  template <class Step>
  __device__ __noinline__ static auto outlined(SharedPointer<const Self> self, Step step) {
    return step(Self(self[0]));
  }

  __device__ WarpGroup warps() const { return {WarpGroup::kLargest, memory_->warps}; }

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
    });
    return numbers;
  }

  // Reads the slice once for all the searches that need it, and each store for its own.
  template <class Order>
  __device__ void count_bins(Order order, const Search* searches, int count) const {
    const int bits = bin_bits(warps());
    const auto add = [&](const auto& ordered, int i) {
      memory_->findings[i].add(ordered, searches[i], bits, bins_.get() + (i << bits));
    };
    uint32_t of_whole = 0;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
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

  __device__ Key last_key() const { return static_cast<Key>(codec_.last_key()); }
  __device__ bool has_other_blocks() const { return blocks_->count() > 1; }

  __device__ uint4& own_bins(int window) const {
    return reinterpret_cast<uint4*>(bins_.get())[window * warps().size() + warps().rank()];
  }

  __device__ KeyArray<Key> store(int index) const {
    return {candidates_.keys + index * memory_->store_capacity,
            static_cast<int>(memory_->stored[index]), last_key()};
  }

  // Sets the state's below_last_key and that many brackets from the counts of all blocks.
  __device__ void pool_counts(uint32_t own_numbers, int count) const {
    Word numbers = warps().sum(own_numbers);
    const int i = warps().rank();
    Word counts[3] = {};
    if (i < count) {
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

  // Moves each search on by what all blocks have found.
  __device__ void conclude(Search* searches, int count) const {
    const int bits = bin_bits(warps());
    const int own = warps().rank();
    Finding* findings = memory_->findings;
    const GlobalScratch scratch =
        has_other_blocks() ? blocks_->scratch() : GlobalScratch(nullptr, false);
    if (has_other_blocks()) {
#pragma unroll 2
      for (int bin = own; bin < count << bits; bin += warps().size()) {
        if (bins_[bin] != 0) scratch.add_to_bin(bin, bins_[bin]);
      }
      if (own < count && searches[own].stage == Search::Stage::kSplit) {
        atomicMax(scratch.word(2 * own), findings[own].sides.before);
        atomicMax(scratch.word(2 * own + 1), findings[own].sides.complement_after);
      }
      blocks_->sync();
      if (own < count) findings[own].sides = {scratch.read(2 * own), scratch.read(2 * own + 1)};
    }
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
      if (searches[i].stage != Search::Stage::kCount) continue;
      const uint4 local = own_bins(i);
      uint64_t sizes[] = {local.x, local.y, local.z, local.w};
      if (has_other_blocks()) {
#pragma unroll
        for (int k = 0; k < kBinsPerThread; ++k) {
          sizes[k] = scratch.bin((i << bits) + own * kBinsPerThread + k);
        }
      }
      findings[i].locate(warps(), sizes, searches[i].ranks);
    }
    each(count, [&](int i) { findings[i].advance(searches[i], bits); });
  }

  KeyCodec codec_;
  SliceReader<Key> source_;
  SharedPointer<Memory> memory_;
  SharedPointer<uint32_t> bins_;
  int windows_;
  SharedPointer<BlockGroup> blocks_;
  CandidateBuffer<Key> candidates_;
};

}  // namespace gpuops::cuda
