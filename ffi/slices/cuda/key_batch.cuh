#pragma once

#include <cstdint>

#include "numeric/key_codec.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// A thread reads four neighbouring elements at once, whatever their dtype, so that each lines up
// with its flag and its weight.
inline constexpr int kQuad = 4;

// A thread's place among those that share a pass, which take quads in turn.
struct ThreadRank {
  int rank;
  int count;

  __device__ int first() const { return kQuad * rank; }
  __device__ int stride() const { return kQuad * count; }
};

// In a loop, makes the compiler read shared memory again. Otherwise it works out beforehand what
// every dtype and layout might need, and has no registers left for the one at hand.
__device__ inline void forget_loads() { asm volatile("" ::: "memory"); }

// The keys that one thread has in flight, each in its own *lane*. Its quads lie a stride apart.
template <class Key>
struct KeyBatch {
  static constexpr int kQuads = 16 / sizeof(Key);
  static constexpr int kLanes = kQuads * kQuad;
  static constexpr uint32_t kAll = (1 << kLanes) - 1;

  Key keys[kLanes];
  // A bit for each lane that has an element. The others hold anything.
  uint32_t present;

  __device__ bool has(int lane) const { return present >> lane & 1; }

  // Registers cannot be indexed.
  __device__ Key at(int lane) const {
    Key key = 0;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) key |= keys[i] & -Key{i == lane};
    return key;
  }

  // The lanes whose index is less than `length`.
  template <class Index>
  __device__ static uint32_t lanes_before(Index length, Index first, int stride) {
    if (length - first >= (kQuads - 1) * stride + kQuad) return kAll;
    const auto left = static_cast<int>(length - first);
    uint32_t lanes = 0;
#pragma unroll
    for (int quad = 0; quad < kQuads; ++quad) {
      lanes |= ((1u << min(max(left - quad * stride, 0), kQuad)) - 1) << kQuad * quad;
    }
    return lanes;
  }

  // A bit for each lane whose key exceeds `limit`.
  __device__ uint32_t lanes_above(Key limit) const {
    uint32_t lanes = 0;
#pragma unroll
    for (int lane = kLanes - 1; lane >= 0; --lane) {
      if constexpr (sizeof(Key) == 4) {
        // Shifting the carry in takes two instructions, on different pipes. A comparison takes
        // three.
        asm("{ .reg .u32 sum; add.cc.u32 sum, %1, %2; addc.u32 %0, %0, %0; }"
            : "+r"(lanes)
            : "r"(keys[lane]), "r"(~limit));
      } else {
        lanes = 2 * lanes + (keys[lane] > limit);
      }
    }
    return lanes & present;
  }

  __device__ uint32_t lanes_below(Key limit) const {
    return ~lanes_above(limit - 1) & (limit == 0 ? 0 : present);
  }

  __device__ uint32_t lanes_within(KeyRange range) const {
    return present & ~(lanes_above(range.high) | lanes_below(range.low));
  }

  // Registers cannot be indexed, so a loop over the quads moves each to the front in turn.
  __device__ void rotate() {
#pragma unroll
    for (int first = 0; first < kQuad; ++first) {
      const Key front = keys[first];
#pragma unroll
      for (int lane = first; lane < kLanes; lane += kQuad) {
        keys[lane] = lane + kQuad < kLanes ? keys[(lane + kQuad) % kLanes] : front;
      }
    }
  }
};

// Between a bit for each element of a quad, and a bool for each.
__device__ inline uint32_t bits_of_flags(uint32_t flags) { return flags * 0x01020408 >> 24; }
__device__ inline uint32_t flags_of_bits(uint32_t bits) { return bits * 0x00204081 & 0x01010101; }

}  // namespace gpuops::cuda
