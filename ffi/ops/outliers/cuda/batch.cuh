#pragma once

#include <cstdint>

#include "runtime/cuda/pack.cuh"
#include "runtime/cuda/tuning.cuh"
#include "runtime/operand.h"

namespace gpuops::cuda {

// The packs that one thread has in flight. Only their lanes within [begin, end) are its business.
//
// A *walk* (Tiles, Strips or Elements) covers a loop shape in batches, and calls `visit(batch,
// flags)` for each. An op's kernel is a walk and a visitor.
template <class Bits>
struct Batch {
  int64_t first;
  int64_t stride;
  int64_t begin;
  int64_t end;

  __device__ int64_t index(int pack) const { return first + pack * stride; }
  __device__ bool is_whole() const {
    return first >= begin && index(kPacks - 1) + kLanes<Bits> <= end;
  }
  __device__ void advance() { first += kPacks * stride; }

  // Reads a whole pack if any of it lies before `end`. `size` is that of the loop shape.
  __device__ void load(const Operand& x, int64_t size, Pack<Bits> (&packs)[kPacks]) const {
    const bool plain = is_plain(x);
    const Bits* elements = x.elements<Bits>() + first;
    if (plain && is_whole()) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) packs[i] = Pack<Bits>::load(elements + i * stride);
      return;
    }
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      if (index(i) >= end) {
        packs[i] = {};
      } else if (plain && index(i) + kLanes<Bits> <= size) {
        packs[i] = Pack<Bits>::load(elements + i * stride);
      } else {
        packs[i] = load_irregular_pack<Bits>(x, index(i), size);
      }
    }
  }
};

// Consecutive elements that one block walks, a tile at a time. A tile is a batch of each thread.
template <class Bits>
struct Span {
  static constexpr int kTile = kThreads * kPacks * kLanes<Bits>;

  int64_t origin;  // Aligned to a pack, so it may lie just before `begin`.
  int64_t begin;
  int64_t end;

  // This block's share, if each block takes `length` of `size` elements.
  __device__ static Span of_block(int64_t length, int64_t size) {
    const int64_t origin = blockIdx.x * length;
    return {origin, 0, std::min(origin + length, size)};
  }

  __device__ int length() const { return static_cast<int>(end - origin); }

  // Starts all of the span on its way to the L2 cache.
  __device__ void prefetch(const Operand& x) const {
    constexpr int kPerLine = 128 / sizeof(Bits);
    if (!is_plain(x)) return;
#pragma unroll 1
    for (int i = threadIdx.x * kPerLine; i < length(); i += kThreads * kPerLine) {
      asm volatile("prefetch.global.L2 [%0];" ::"l"(x.elements<Bits>() + origin + i));
    }
  }

  __device__ Batch<Bits> first_batch() const {
    return {origin + threadIdx.x * kLanes<Bits>, kThreads * kLanes<Bits>, begin, end};
  }
};

}  // namespace gpuops::cuda
