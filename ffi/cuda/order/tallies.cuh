// What a pass does with one thread's batch of keys.
#pragma once

#include <cstdint>
#include <type_traits>

#include "common/order/search.h"
#include "cuda/launch.cuh"
#include "cuda/order/reader.cuh"

namespace gpuops::cuda {

// What 64-bit atomics take.
using Word = unsigned long long;

__device__ inline uint32_t warp_max(uint32_t value) { return __reduce_max_sync(kWholeWarp, value); }

__device__ inline uint64_t warp_max(uint64_t value) {
  const uint32_t high = warp_max(static_cast<uint32_t>(value >> 32));
  return uint64_t{high} << 32 | warp_max(value >> 32 == high ? static_cast<uint32_t>(value) : 0u);
}

// Calls `body(ordered)`, where `ordered(lane)` is the key that the view orders that lane by.
template <class Batch, class Body>
__device__ void in_view_order(const Scale& scale, const View& view, const Batch& batch, Body body) {
  if (!view.by_deviation) return body([&](int lane) { return batch.keys[lane]; });
  body([&](int lane) {
    return batch.has(lane) ? view.deviation(scale, batch.keys[lane]) : ~uint64_t{0};
  });
}

template <class Batch>
__device__ int below_last_key(const Scale& scale, const Batch& batch) {
  int count = 0;
#pragma unroll
  for (const auto key : batch.keys) count += key != static_cast<decltype(key)>(scale.last_key());
  return count;
}

template <class Batch>
__device__ void add_to_bins(const Scale& scale, const View& view, const Batch& batch,
                            const Search& search, int bin_bits, uint32_t* bins) {
  const int shift = search.shift(bin_bits);
  in_view_order(scale, view, batch, [&](auto ordered) {
    using Ordered = decltype(ordered(0));
    const auto low = static_cast<Ordered>(search.low);
    const auto span = static_cast<Ordered>(search.high - search.low);
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      const Ordered offset = ordered(lane) - low;
      if (offset <= span) atomicAdd(bins + (offset >> shift), 1);
    }
  });
}

// The largest key up to a search's split, and the complement of the smallest after it. Both start
// as 0 and only grow.
struct Sides {
  Word before;
  Word complement_after;
};

// The whole warp must call this.
template <class Batch>
__device__ void add_to_sides(const Scale& scale, const View& view, const Batch& batch,
                             const Search& search, Sides& sides) {
  in_view_order(scale, view, batch, [&](auto ordered) {
    using Ordered = decltype(ordered(0));
    const auto split = static_cast<Ordered>(search.high);
    Ordered before = 0;
    Ordered after = ~Ordered{0};
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      const Ordered key = ordered(lane);
      if (key <= split) before = max(before, key);
      if (key > split) after = min(after, key);
    }
    before = warp_max(before);
    after = ~warp_max(static_cast<Ordered>(~after));
    if (lane_index() < 2) {
      atomicMax(&sides.before + lane_index(), lane_index() == 0 ? Word{before} : ~Word{after});
    }
  });
}

// A bit for each lane that lies below a range, and for each that lies inside it.
struct Sorting {
  uint32_t below;
  uint32_t inside;
};

template <class Batch>
__device__ Sorting sort_lanes(const Scale& scale, const View& view, const Batch& batch,
                              KeyRange range) {
  uint32_t below = 0;
  uint32_t up_to = 0;
  in_view_order(scale, view, batch, [&](auto ordered) {
    using Ordered = decltype(ordered(0));
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      const Ordered key = ordered(lane);
      if (key < static_cast<Ordered>(range.low)) below |= 1 << lane;
      if (key <= static_cast<Ordered>(range.high)) up_to |= 1 << lane;
    }
  });
  return {below & batch.present, up_to & ~below & batch.present};
}

// This thread's share of the moments.
template <class Source>
__device__ Moments own_moments(const Scale& scale, View view, const Source& source, Seat seat) {
  view.by_deviation = false;
  uint32_t below = 0;
  uint32_t count = 0;
  double sum = 0;
  double squares = 0;
  source.for_each_batch(seat, [&]<class Batch>(const Batch& batch, int64_t) {
    const Sorting lanes = sort_lanes(scale, view, batch, view.kept);
    below += __popc(lanes.below);
    count += __popc(lanes.inside);
    scale.with_values([&](auto value) {
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
        const double offset = value(batch.keys[lane]) - view.center;
        if (lanes.inside >> lane & 1) {
          sum += offset;
          squares += offset * offset;
        }
      }
    });
  });
  return {static_cast<double>(below), static_cast<double>(count), sum, squares};
}

}  // namespace gpuops::cuda
