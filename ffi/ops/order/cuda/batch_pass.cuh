// What a pass does with one thread's batch of keys.
#pragma once

#include <cstdint>
#include <type_traits>

#include "ops/order/cuda/reader.cuh"
#include "ops/order/moments.h"
#include "ops/order/search.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// What 64-bit atomics take.
using Word = unsigned long long;

__device__ inline uint32_t warp_max(uint32_t value) { return __reduce_max_sync(kWholeWarp, value); }

__device__ inline uint64_t warp_max(uint64_t value) {
  const uint32_t high = warp_max(static_cast<uint32_t>(value >> 32));
  return uint64_t{high} << 32 | warp_max(value >> 32 == high ? static_cast<uint32_t>(value) : 0u);
}

// The two orders of an Ordering, as types, so that the common one shares no registers with the
// other.
struct ByValue {
  template <class Batch>
  __device__ const Batch& operator()(const Batch& batch) const {
    return batch;
  }
};

struct ByDeviation {
  KeyCodec codec;
  Ordering ordering;

  template <class Batch>
  __device__ auto operator()(const Batch& batch) const {
    KeyBatch<uint64_t, Batch::kLanes> deviations{{}, batch.present};
    codec.with_values([&](auto value) {
#pragma unroll
      for (int lane = 0; lane < Batch::kLanes; ++lane) {
        const auto key = batch.keys[lane];
        const uint64_t deviation = ordering.deviation_of(key, value(key));
        deviations.keys[lane] = batch.has(lane) ? deviation : ~uint64_t{0};
      }
    });
    return deviations;
  }
};

template <class Body>
__device__ void with_order(const KeyCodec& codec, const Ordering& ordering, Body body) {
  ordering.by_deviation ? body(ByDeviation{codec, ordering}) : body(ByValue{});
}

// Deviations are bound by arithmetic, so a second copy of their loop would gain nothing.
template <class Order, class Source, class Visit>
__device__ void for_each_batch_in(Order, const Source& source, ThreadRank thread, Visit visit) {
  source.template for_each_batch_quickly<std::is_same_v<Order, ByValue>>(thread, visit);
}

// A bit for each lane whose key exceeds `limit`.
template <class Key, int kLanes>
__device__ uint32_t lanes_above(const KeyBatch<Key, kLanes>& batch, Key limit) {
  uint32_t lanes = 0;
#pragma unroll
  for (int lane = kLanes - 1; lane >= 0; --lane) {
    if constexpr (sizeof(Key) == 4) {
      // Shifting the carry in takes two instructions, on different pipes. A comparison takes three.
      asm("{ .reg .u32 sum; add.cc.u32 sum, %1, %2; addc.u32 %0, %0, %0; }"
          : "+r"(lanes)
          : "r"(batch.keys[lane]), "r"(~limit));
    } else {
      lanes = 2 * lanes + (batch.keys[lane] > limit);
    }
  }
  return lanes;
}

template <class Key, int kLanes>
__device__ int below_last_key(const KeyBatch<Key, kLanes>& batch, Key last_key) {
  return kLanes - __popc(lanes_above<Key>(batch, last_key - 1));
}

template <class Key, int kLanes>
__device__ void add_to_bins(const KeyBatch<Key, kLanes>& batch, const Search& search, int bin_bits,
                            uint32_t* bins) {
  const int shift = search.shift(bin_bits);
  const auto low = static_cast<Key>(search.low);
  const auto span = static_cast<Key>(search.high - search.low);
#pragma unroll
  for (const Key key : batch.keys) {
    if (key - low <= span) atomicAdd(bins + ((key - low) >> shift), 1);
  }
}

// The largest key up to a search's split, and the complement of the smallest after it. Both start
// as 0 and only grow.
struct Sides {
  Word before;
  Word complement_after;
};

// The whole warp must call this.
template <class Key, int kLanes>
__device__ void add_to_sides(const KeyBatch<Key, kLanes>& batch, const Search& search,
                             Sides& sides) {
  // Counted down from the split, the key before it is the smallest, and the key after it the
  // largest.
  const auto split = static_cast<Key>(search.high);
  Key least = ~Key{0};
  Key most = 0;
#pragma unroll
  for (const Key key : batch.keys) {
    least = min(least, split - key);
    most = max(most, split - key);
  }
  const Key before = split - ~warp_max(static_cast<Key>(~least));
  const Key after = split - warp_max(most);
  if (lane_index() == 0 && before <= split) atomicMax(&sides.before, Word{before});
  if (lane_index() == 0 && after > split) atomicMax(&sides.complement_after, ~Word{after});
}

// A bit for each lane that lies below a range, and for each that lies inside it.
struct Sorting {
  uint32_t below;
  uint32_t inside;
};

template <class Key, int kLanes>
__device__ Sorting sort_lanes(const KeyBatch<Key, kLanes>& batch, KeyRange range) {
  const auto low = static_cast<Key>(range.low);
  const uint32_t below = ~lanes_above<Key>(batch, low - 1) & (low == 0 ? 0 : batch.present);
  return {below, ~(lanes_above<Key>(batch, range.high) | below) & batch.present};
}

// This thread's share of the moments. `value` comes from KeyCodec::with_values.
template <class Value, class Source>
__device__ Moments own_moments(Value value, Ordering ordering, const Source& source,
                               ThreadRank thread) {
  // Only float32 has a conversion with no state, and only float32 has a loop of its own.
  constexpr bool kOwnLoop = std::is_empty_v<Value>;
  uint32_t below = 0;
  uint32_t count = 0;
  double sum = 0;
  double squares = 0;
  source.template for_each_batch_quickly<kOwnLoop>(
      thread, [&]<class Batch>(const Batch& batch, auto) {
        const Sorting lanes = sort_lanes(batch, ordering.kept);
        below += __popc(lanes.below);
        count += __popc(lanes.inside);
#pragma unroll
        for (int lane = 0; lane < Batch::kLanes; ++lane) {
          const double element = value(batch.keys[lane]);
          const double offset = lanes.inside >> lane & 1 ? element - ordering.center : 0;
          sum += offset;
          squares = fma(offset, offset, squares);
        }
      });
  return {static_cast<double>(below), static_cast<double>(count), sum, squares};
}

}  // namespace gpuops::cuda
