#pragma once

#include <cstddef>
#include <cstdint>

#include "ops/order/cuda/batch_pass.cuh"
#include "ops/order/cuda/staged_slice.cuh"
#include "ops/order/cuda/warp_group.cuh"
#include "ops/order/quantile.h"

namespace gpuops::cuda {

// The plain quantiles of a staged slice. A Solver would spend more time on its own state than on so
// few keys, so this is its radix selection for one window, with the state in registers.
template <class Key>
class StagedQuantiles {
  struct Place {
    int bin, before, size;
  };

  struct alignas(16) Memory {
    Key gathered[kWarp];
    Key found[2];
    Place places[2];
    uint32_t gathered_count;
  };

 public:
  static constexpr int kMemoryBytes = sizeof(Memory);

  // `bins` has four for each thread, and a word before them.
  __device__ StagedQuantiles(const StagedSlice<Key>& slice, const WarpGroup<false>& team,
                             std::byte* memory, uint32_t* bins)
      : slice_(slice), team_(team), memory_(*reinterpret_cast<Memory*>(memory)), bins_(bins) {}

  __device__ void answer(const QuantileParameters& parameters) const {
    const auto count = static_cast<int>(parameters.q.count());
    const int elements = count_elements();
    if (count > kMostSearched) return sort_and_answer(parameters, elements);
    const Level top = histogram(0, parameters.codec.numbers().high);
#pragma unroll 1
    for (int index = 0; index < count; ++index) {
      const Quantile quantile(parameters, slice_.index, index,
                              Census::unweighted(elements, top.total));
      const auto first = static_cast<int>(quantile.ranks().first);
      const int last = first + quantile.ranks().gap;
#pragma unroll 1
      for (int rank = first; quantile.exists() && rank <= last;) {
        rank += select(top, rank, last - rank, memory_.found + (rank - first));
      }
      if (team_.rank() == 0) quantile.answer([&](int rank) { return memory_.found[rank - first]; });
    }
  }

 private:
  // For more, sorting the slice is quicker.
  static constexpr int kMostSearched = 20;

  // One thread's part of the histogram of a window.
  struct Level {
    Key low, span;
    int shift;
    uint32_t before, total;
    uint4 sizes;
  };

  __device__ int count_elements() const {
    if (!slice_.slices.where.exists) return slice_.length();
    uint32_t own = 0;
#pragma unroll 4
    for (int quad = team_.rank(); quad * kQuad < slice_.length(); quad += team_.size()) {
      own += __popc(slice_.included[quad]);
    }
    return team_.scan(own).total;
  }

  __device__ Level histogram(Key low, Key span) const {
    const int shift = max(bit_width(span) - bit_width(team_.size()) - 1, 0);
    uint4& own = reinterpret_cast<uint4*>(bins_)[team_.rank()];
    own = {};
    team_.sync();
    slice_.for_each_batch(
        [&](const KeyBatch<Key>& batch, int) { add_to_bins(batch, low, span, shift, bins_); });
    team_.sync();
    const uint4 sizes = own;
    const uint32_t size = sizes.x + sizes.y + sizes.z + sizes.w;
    const auto [up_to_own, total] = team_.scan(size);
    return {low, span, shift, up_to_own - size, total, sizes};
  }

  // Tells all threads the bins of two ranks.
  __device__ void locate(const Level& level, int rank, int gap, Place (&places)[2]) const {
    const uint32_t sizes[] = {level.sizes.x, level.sizes.y, level.sizes.z, level.sizes.w};
    uint32_t before = level.before;
    team_.sync();
    if (team_.rank() == 0) memory_.gathered_count = 0;
#pragma unroll
    for (int i = 0; i < 4; before += sizes[i++]) {
      const Place own{4 * team_.rank() + i, static_cast<int>(before), static_cast<int>(sizes[i])};
      if (rank - before < sizes[i]) memory_.places[0] = own;
      if (rank + gap - before < sizes[i]) memory_.places[1] = own;
    }
    team_.sync();
    places[0] = memory_.places[0];
    places[1] = memory_.places[1];
  }

  // Finds the key of a rank, and if it can that of the one `gap` further on, for the first thread.
  // Returns how many it has found.
  __device__ int select(Level level, int rank, int gap, Key* found) const {
#pragma unroll 1
    while (true) {
      Place places[2];
      locate(level, rank, gap, places);
      const auto start_of = [&](Place place) { return static_cast<Key>(place.bin) << level.shift; };
      if (level.shift == 0) {
        if (team_.rank() == 0) {
          found[0] = level.low + start_of(places[0]);
          found[gap] = level.low + start_of(places[1]);
        }
        return 1 + gap;
      }
      const int size = places[1].before + places[1].size - places[0].before;
      if (size > kWarp && places[1].bin != places[0].bin) gap = 0, places[1] = places[0];
      const Key low = level.low + start_of(places[0]);
      const Key last = start_of(places[1]) + ((Key{1} << level.shift) - 1);
      const Key span = min(last, level.span) - start_of(places[0]);
      rank -= places[0].before;
      if (size <= kWarp) return gather({low, low + span}, size, rank, gap, found), 1 + gap;
      level = histogram(low, span);
    }
  }

  __device__ void gather(KeyRange window, int size, int rank, int gap, Key* found) const {
    slice_.for_each_batch([&](const KeyBatch<Key>& batch, int first) {
#pragma unroll 1
      for (uint32_t left = batch.lanes_within(window); left != 0; left &= left - 1) {
        const int lane = __ffs(left) - 1;
        memory_.gathered[atomicAdd(&memory_.gathered_count, 1)] =
            slice_.keys[first + lane / kQuad * slice_.stride() + lane % kQuad];
      }
    });
    team_.sync();
    if (team_.rank() >= kWarp) return;
    const Key own = memory_.gathered[min(team_.rank(), size - 1)];
    const int place = WarpGroup<false>::place_among(memory_.gathered, size, own, team_.rank());
    if (team_.rank() < size && place >= rank && place <= rank + gap) found[place - rank] = own;
    __syncwarp();
  }

  __device__ void sort_and_answer(const QuantileParameters& parameters, int elements) const {
    team_.each(slice_.slices.where.exists ? slice_.length() : 0, [&](int i) {
      if ((slice_.included[i / kQuad] >> i % kQuad & 1) == 0) slice_.keys[i] = ~Key{0};
    });
    team_.sort(slice_.keys, slice_.length());
    const auto key_of = [&](int rank) -> uint64_t { return slice_.keys[rank]; };
    const Census census = census_of_sorted(parameters.codec, elements, key_of);
    team_.each(static_cast<int>(parameters.q.count()),
               [&](int i) { Quantile(parameters, slice_.index, i, census).answer(key_of); });
  }

  const StagedSlice<Key>& slice_;
  const WarpGroup<false>& team_;
  Memory& memory_;
  uint32_t* bins_;
};

}  // namespace gpuops::cuda
