#pragma once

#include <cstdint>

#include "ops/order/cuda/bins.cuh"
#include "ops/order/cuda/reader.cuh"
#include "ops/order/solver.h"

namespace gpuops::cuda {

// The Solver's executor for a slice that is staged in shared memory: one warp group. Its passes are
// so cheap that it draws no sample, and takes one search at a time.
template <class Key>
class StagedExecutor {
 public:
  using State = SelectState<1>;

  struct alignas(16) Memory {
    State state;
    WarpGroup::Memory warps;
    Finding finding;
  };

  __device__ StagedExecutor(const KeyCodec& codec, const KeyArray<Key>& keys, int group_size,
                            Memory& memory, uint32_t* bins)
      : codec_(codec),
        keys_(keys),
        warps_(group_size, memory.warps),
        memory_(&memory),
        bins_(bins) {}

  __device__ State& state() const { return memory_->state; }
  __device__ bool answers() const { return true; }
  __device__ int windows() const { return 1; }
  __device__ int64_t sample_size() const { return 0; }
  __device__ void draw_sample() const {}

  template <class Body>
  __device__ void each(int count, Body body) const {
    warps_.each(count, body);
  }

  // With no sample there are no brackets, so this only counts.
  __device__ void filter(const Ordering&, int) const {
    uint32_t own = 0;
    keys_.for_each_batch_quickly(thread_rank(), [&](const auto& batch, auto) {
      own += below_last_key(batch, keys_.last_key);
    });
    const uint32_t numbers = warps_.sum(own);
    each(1, [&](int) { state().below_last_key = numbers; });
  }

  __device__ void refine(const Ordering& ordering, Search* searches, int) const {
    Search& search = SharedPointer(searches)[0];
    Finding& finding = memory_->finding;
    uint4& own_bins = reinterpret_cast<uint4*>(bins_.get())[warps_.rank()];
    const int bits = bin_bits(warps_);
    own_bins = {};
    each(1, [&](int) { finding.sides = {}; });
    with_order(codec_, ordering, [&](auto order) {
      keys_.for_each_batch_quickly(thread_rank(), [&](const auto& batch, auto) {
        finding.add(order(batch), search, bits, bins_.get());
      });
    });
    warps_.sync();
    if (search.stage == Search::Stage::kCount) {
      const uint4 own = own_bins;
      finding.locate<uint32_t>(warps_, {own.x, own.y, own.z, own.w}, search.ranks);
    }
    each(1, [&](int) { finding.advance(search, bits); });
  }

  __device__ Moments moments(const Ordering& ordering) const {
    return warps_.sum(codec_.with_values(
        [&](auto value) { return own_moments(value, ordering, keys_, thread_rank()); }));
  }

 private:
  __device__ ThreadRank thread_rank() const { return {warps_.rank(), warps_.size()}; }

  KeyCodec codec_;
  KeyArray<Key> keys_;
  WarpGroup warps_;
  SharedPointer<Memory> memory_;
  SharedPointer<uint32_t> bins_;
};

}  // namespace gpuops::cuda
