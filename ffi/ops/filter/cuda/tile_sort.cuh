// A block's radix sort of positions by their keys. CUB's would fix the tile's size when it
// compiles.
#pragma once

#include <cstdint>
#include <utility>

#include "collective/cuda/team.cuh"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

inline constexpr int kRadix = 256;
// Each warp has its own counters. The extra one keeps those of a digit in different banks.
inline constexpr int kCountersPerWarp = kRadix + 1;

inline int sorting_bytes(int threads) {
  return threads / kWarp * kCountersPerWarp * sizeof(uint32_t);
}

inline double sorting_instructions(int keys, int threads, double key_bytes) {
  return keys * 60 * key_bytes + threads * (200 + 100 * key_bytes);
}

// Returns whichever of the two arrays ends up with the order. A barrier must precede the call.
template <class Key>
__device__ const uint16_t* sort_positions(const Key* keys, int count, int key_bytes, uint16_t* from,
                                          uint16_t* to, uint32_t* counters) {
  constexpr int kCountersPerThread = kRadix / kWarp;
  const int warps = blockDim.x / kWarp;
  const int share = ((count - 1) / kWarp >> (__ffs(warps) - 1)) * kWarp + kWarp;
  const int begin = threadIdx.x / kWarp * share;
  const int end = min(begin + share, count);
  uint32_t* own = counters + threadIdx.x / kWarp * kCountersPerWarp;
  // In the order of digits, and then of warps.
  const auto counter = [&](int i) -> uint32_t& {
    const int index = threadIdx.x * kCountersPerThread + i;
    return counters[(index & (warps - 1)) * kCountersPerWarp + (index >> (__ffs(warps) - 1))];
  };
  for (int i = begin + lane_index(); i < end; i += kWarp) from[i] = i;
#pragma unroll 1
  for (int byte = 0; byte < key_bytes; ++byte) {
    const auto digit_at = [&](int position) -> uint32_t {
      return reinterpret_cast<const uint8_t*>(keys + position)[byte];
    };
#pragma unroll
    for (int i = 0; i < kCountersPerThread; ++i) own[i * kWarp + lane_index()] = 0;
    __syncwarp();
#pragma unroll 2
    for (int i = begin + lane_index(); i < end; i += kWarp) atomicAdd(own + digit_at(from[i]), 1);
    __syncthreads();

    uint32_t counts[kCountersPerThread];
    uint32_t total = 0;
#pragma unroll
    for (int i = 0; i < kCountersPerThread; ++i) total += counts[i] = counter(i);
    uint32_t start = Team<Seating::kBlock>(blockDim.x).sum_before(total);
#pragma unroll
    for (int i = 0; i < kCountersPerThread; ++i) {
      counter(i) = start;
      start += counts[i];
    }
    __syncthreads();

#pragma unroll 1
    for (int first = begin; first < end; first += kWarp) {
      const bool is_key = first + lane_index() < end;
      const int position = is_key ? from[first + lane_index()] : 0;
      const uint32_t digit = digit_at(position);
      // A vote on each bit is quicker than __match_any_sync on many different values.
      uint32_t peers = __ballot_sync(kWholeWarp, is_key);
#pragma unroll
      for (int bit = 1; bit < kRadix; bit *= 2) {
        const bool is_set = digit & bit;
        const uint32_t votes = __ballot_sync(kWholeWarp, is_set);
        peers &= is_set ? votes : ~votes;
      }
      const uint32_t place = own[digit] + __popc(peers & ((1u << lane_index()) - 1));
      __syncwarp();
      if (is_key) to[place] = position;
      if (peers >> lane_index() == 1) own[digit] = place + 1;
      __syncwarp();
    }
    __syncthreads();
    std::swap(from, to);
  }
  return from;
}

}  // namespace gpuops::cuda
