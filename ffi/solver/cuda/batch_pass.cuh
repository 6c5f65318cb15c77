// Each kind of Pass, for one thread. A Source has `for_each_batch(visit)`, which makes the same
// calls of `visit(batch, first)` in all lanes of a warp, and a `stride()` and a `slice()`.
#pragma once

#include <cstdint>
#include <type_traits>

#include "slices/cuda/reader.cuh"
#include "solver/cuda/candidates.cuh"
#include "solver/narrow_deviations.h"
#include "solver/narrow_sums.h"
#include "solver/partition.h"
#include "solver/pass.h"
#include "solver/selection.h"

namespace gpuops::cuda {

// The Counts of a team, in shared memory. Only weights need wide ones.
struct SharedCounts {
  uint32_t* words;
  bool wide;

  __device__ Counts read() const { return {words, wide}; }

  // 64-bit atomics are several times slower than a carry.
  __device__ void add_wide(int index, uint64_t amount) const {
    const auto low = static_cast<uint32_t>(amount);
    const bool carries = low != 0 && atomicAdd(words + 2 * index, low) > ~low;
    const uint32_t high = static_cast<uint32_t>(amount >> 32) + carries;
    if (high != 0) atomicAdd(words + 2 * index + 1, high);
  }

  // The whole warp must call this.
  __device__ void add_of_warp(int index, uint32_t own) const {
    const uint32_t amount = warp_sum(own);
    if (lane_index() == 0) atomicAdd(words + (index << wide), amount);
  }
};

// A thread's Sums, in float64 or by NarrowSums.
template <bool kIsNarrow>
struct Adder {
  const double& center;
  Sums sums = {};

  __device__ Adder(const KeyCodec&, const double& center) : center(center) {}
  __device__ Sums total() const { return sums; }

  template <class Key>
  __device__ void add(const KeyCodec& codec, const KeyBatch<Key>& batch, uint32_t lanes) {
    codec.with_values<Key>([&, center = center](auto value) {
#pragma unroll
      for (int lane = 0; lane < KeyBatch<Key>::kLanes; ++lane) {
        const double offset = value(batch.keys[lane]) - center;
        if (lanes >> lane & 1) sums = {sums.sum + offset, fma(offset, offset, sums.squares)};
      }
    });
  }
};

template <>
struct Adder<true> : NarrowSums {
  using NarrowSums::NarrowSums;

  __device__ void add(const KeyCodec&, KeyBatch<uint32_t> batch, uint32_t lanes) {
#pragma unroll 1
    for (; lanes != 0; lanes >>= kQuad, batch.rotate()) {
#pragma unroll
      for (int lane = 0; lane < kQuad; ++lane) {
        if (lanes >> lane & 1) NarrowSums::add(batch.keys[lane]);
      }
    }
  }
};

template <class Key, bool kIsNarrow, class Source>
__device__ Sums take_moments(const Source& source, const KeyCodec& codec, const Ordering& ordering,
                             SharedCounts counts) {
  uint32_t elements = 0;
  uint32_t below = 0;
  uint32_t kept = 0;
  Adder<kIsNarrow> sums(codec, ordering.center);
  source.for_each_batch([&](const KeyBatch<Key>& batch, int64_t) {
    const uint32_t low = batch.lanes_below(ordering.kept.low);
    const uint32_t inside = batch.present & ~(low | batch.lanes_above(ordering.kept.high));
    elements += __popc(batch.present);
    below += __popc(low);
    kept += __popc(inside);
    sums.add(codec, batch, inside);
  });
  counts.add_of_warp(Counts::kElements, elements);
  counts.add_of_warp(Counts::kBelow, below);
  counts.add_of_warp(Counts::kKept, kept);
  return sums.total();
}

template <class Key, bool kMaySum, bool kIsNarrow, class Source>
__device__ Sums take_partition(const Source& source, const KeyCodec& codec,
                               const Partition& partition, const double& center,
                               SharedCounts counts, CandidateBuffer<Key>& candidates) {
  uint32_t elements = 0;
  uint32_t above_own_cut = 0;
  Adder<kIsNarrow> sums(codec, center);
  const int lane = lane_index();
  source.for_each_batch([&](const KeyBatch<Key>& batch, int64_t) {
    elements += __popc(batch.present);
    // The lanes to copy are in the low half, and those to sum in the high one.
    uint32_t chosen = batch.present * partition.first_treatment();
    const int cuts = partition.cuts();
#pragma unroll 1
    for (int i = 0; i < cuts; ++i) {
      const uint32_t above = batch.lanes_above(partition.last_key_before_cut(i));
      const uint32_t of_warp = warp_sum(__popc(above));
      if (lane == i) above_own_cut += of_warp;
      chosen ^= above * partition.change_at_cut(i);
    }
    candidates.add(batch, chosen % Partition::kSummed);
    if (kMaySum && partition.has_sums()) sums.add(codec, batch, chosen / Partition::kSummed);
  });
  counts.add_of_warp(Counts::kElements, elements);
  if (lane < partition.cuts()) atomicAdd(counts.words + Counts::kFirst + lane, above_own_cut);
  return sums.total();
}

// The word before the bins counts the other lanes, since a branch would cost more.
template <class Key>
__device__ void add_to_bins(const KeyBatch<Key>& batch, Key low, Key span, int shift,
                            uint32_t* bins) {
#pragma unroll
  for (int lane = 0; lane < KeyBatch<Key>::kLanes; ++lane) {
    const Key offset = batch.keys[lane] - low;
    const bool inside = (offset <= span) & batch.has(lane);
    atomicAdd(bins + (inside ? static_cast<int>(offset >> shift) : -1), 1);
  }
}

// Most histograms and gathers are of this kind, which takes a third of the instructions of any
// other.
__device__ inline bool is_plain(const Pass& pass, const Windows& windows) {
  return pass.uses_windows() && windows.count == 1 && !pass.copies && !pass.ordering.by_deviation;
}

template <class Key, class Source>
__device__ void take_plain_gather(const Source& source, const Selection& selection,
                                  SharedCounts counts) {
  uint32_t elements = 0;
  source.for_each_batch([&](const KeyBatch<Key>& batch, int64_t) {
    elements += __popc(batch.present);
    const uint32_t lanes = batch.lanes_within(selection.windows().ranges[0]);
    if (lanes == 0) return;
    uint64_t* next = selection.table() + atomicAdd(counts.words + Counts::kGathered, __popc(lanes));
#pragma unroll
    for (int lane = 0; lane < KeyBatch<Key>::kLanes; ++lane) {
      if (lanes >> lane & 1) *next++ = batch.keys[lane];
    }
  });
  counts.add_of_warp(Counts::kElements, elements);
}

template <class Key, class Source>
__device__ void take_plain_histogram(const Source& source, const KeyCodec& codec,
                                     const Windows& windows, SharedCounts counts) {
  const auto low = static_cast<Key>(windows.ranges[0].low);
  const auto span = static_cast<Key>(windows.ranges[0].high) - low;
  const int shift = windows.shift;
  const bool has_all_keys = span == codec.last_key();
  uint32_t* bins = counts.words + Counts::kFirst;
  uint32_t elements = 0;
  source.for_each_batch([&](const KeyBatch<Key>& batch, int64_t) {
    elements += __popc(batch.present);
    if (!has_all_keys || batch.present != batch.kAll)
      return add_to_bins(batch, low, span, shift, bins);
#pragma unroll
    for (const Key key : batch.keys) atomicAdd(bins + (key >> shift), 1);
  });
  counts.add_of_warp(Counts::kElements, elements);
}

// Calls `visit(lane, weight)` for some lanes of the quad at `first`.
template <class Visit>
__device__ void for_each_weight(const Slice& slice, int64_t first, uint32_t lanes, Visit visit) {
  const SlicedOperand& all = slice.all->weights;
  const auto* plain = static_cast<const float*>(all.data) + slice.weights_start + first;
  Weight weights[kQuad];
  if (all.is_float32() && all.element.is_identity() && is_aligned(plain, kPackBytes) &&
      first + kQuad <= slice.all->length) {
    const float4 quad = __ldg(reinterpret_cast<const float4*>(plain));
    weights[0] = Weight(quad.x), weights[1] = Weight(quad.y);
    weights[2] = Weight(quad.z), weights[3] = Weight(quad.w);
  } else {
#pragma unroll 1
    for (int lane = 0; lane < kQuad; ++lane) {
      const Weight weight = lanes >> lane & 1 ? slice.weight(first + lane) : Weight();
      weights[0] = weights[1], weights[1] = weights[2], weights[2] = weights[3];
      weights[3] = weight;
    }
  }
#pragma unroll
  for (int lane = 0; lane < kQuad; ++lane) {
    if (lanes >> lane & 1) visit(lane, weights[lane]);
  }
}

// A batch's weights are loaded a quad at a time, and should not each wait for device memory.
template <class Key, class Source>
__device__ void prefetch_weights(const Source& source, int64_t first, uint32_t lanes) {
  const Slice& slice = source.slice();
  const SlicedOperand& all = slice.all->weights;
  if (!all.element.is_identity()) return;
#pragma unroll
  for (int quad = 1; quad < KeyBatch<Key>::kQuads; ++quad) {
    if ((lanes >> kQuad * quad & 15) == 0) continue;
    const int64_t index = slice.weights_start + first + quad * source.stride();
    prefetch(static_cast<const std::byte*>(all.data) + index * all.type.bytes);
  }
}

enum class Windowing { kValues, kDeviations, kNarrowDeviations, kWeights };

// Any other histogram, or a gather.
template <class Key, Windowing kWindowing, class Source>
__device__ void take_windows(const Source& source, const KeyCodec& codec, const Pass& pass,
                             const Selection& selection, SharedCounts counts,
                             CandidateBuffer<Key>& candidates) {
  constexpr bool kIsNarrow = kWindowing == Windowing::kNarrowDeviations;
  constexpr bool kByDeviation = kIsNarrow || kWindowing == Windowing::kDeviations;
  constexpr bool kIsWeighted = kWindowing == Windowing::kWeights;
  using Ordered = std::conditional_t<kByDeviation, uint64_t, Key>;
  uint32_t elements = 0;
  source.for_each_batch([&](KeyBatch<Key> batch, int64_t first) {
    elements += __popc(batch.present);
    const Windows windows = selection.windows();
    const uint32_t near = batch.lanes_within(kByDeviation ? pass.ordering.kept : windows.hull());
    if constexpr (kIsWeighted) prefetch_weights<Key>(source, first, near);
    uint32_t inside = 0;
#pragma unroll 1
    for (int quad = 0; near != 0 && quad < KeyBatch<Key>::kQuads; ++quad, batch.rotate()) {
      uint32_t lanes = near >> kQuad * quad & 15;
      if (lanes == 0) continue;
      const auto each = [](auto body) {
#pragma unroll
        for (int lane = 0; lane < kQuad; ++lane) body(lane);
      };
      Ordered ordered[kQuad];
      if constexpr (kIsNarrow) {
        const NarrowDeviations deviation(codec.type(), pass.ordering.center);
        each([&](int i) {
          ordered[i] = max(deviation(batch.keys[i]), pass.ordering.least_deviation);
        });
      } else if constexpr (kByDeviation) {
        codec.with_values<Key>([&](auto value) {
          each([&](int i) { ordered[i] = pass.ordering.deviation_at(value(batch.keys[i])); });
        });
      } else {
        each([&](int i) { ordered[i] = batch.keys[i]; });
      }
      int bins[kQuad] = {1, 1, 1, 1};
#pragma unroll 1
      for (int level = 0; level < windows.height; ++level) {
        each([&](int i) { bins[i] = windows.descend(bins[i], ordered[i]); });
      }
      each([&](int i) {
        bins[i] = windows.bin_at_leaf(bins[i], ordered[i]);
        lanes &= ~(uint32_t{bins[i] < 0} << i);
      });
      if (lanes == 0) continue;
      inside |= lanes << kQuad * quad;
      if (!kIsWeighted && pass.kind == Pass::Kind::kGather) {
        uint64_t* next =
            selection.table() + atomicAdd(counts.words + Counts::kGathered, __popc(lanes));
        each([&](int i) {
          if (lanes >> i & 1) *next++ = ordered[i];
        });
      } else if constexpr (kIsWeighted) {
        for_each_weight(source.slice(), first + quad * source.stride(), lanes,
                        [&](int i, Weight weight) {
                          counts.add_wide(Counts::kFirst + bins[i], pass.unit.count(weight));
                        });
      } else {
        each([&](int i) {
          atomicAdd(counts.words + Counts::kFirst + (lanes >> i & 1 ? bins[i] : -1), 1);
        });
      }
    }
    if (!kIsWeighted && pass.copies) candidates.add(batch, inside);
  });
  counts.add_of_warp(Counts::kElements, elements);
}

template <class Key, class Source>
__device__ void take_weight_bound(const Source& source, const KeyCodec& codec,
                                  SharedCounts counts) {
  WeightTally tally;
  uint32_t elements = 0;
  source.for_each_batch([&](const KeyBatch<Key>& batch, int64_t first) {
    elements += __popc(batch.present);
    const uint32_t numbers = batch.present & ~batch.lanes_above(codec.numbers().high);
    prefetch_weights<Key>(source, first, numbers);
#pragma unroll 1
    for (int quad = 0; quad < KeyBatch<Key>::kQuads; ++quad) {
      for_each_weight(source.slice(), first + quad * source.stride(), numbers >> kQuad * quad & 15,
                      [&](int, Weight weight) { tally.add(weight); });
    }
  });
  counts.add_of_warp(Counts::kElements, elements);
  tally.report([&](int index, uint64_t amount) { counts.add_wide(index, amount); });
}

}  // namespace gpuops::cuda
