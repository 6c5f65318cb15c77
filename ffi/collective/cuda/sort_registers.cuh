#pragma once

#include <array>
#include <utility>

#include "collective/batcher.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

template <int kLength>
struct Comparators {
  static constexpr int kCount = [] {
    int count = 0;
    for_each_comparator(kLength, [&](int, int) { ++count; });
    return count;
  }();

  static constexpr auto kPairs = [] {
    std::array<std::pair<int, int>, kCount> pairs;
    int count = 0;
    for_each_comparator(kLength, [&](int i, int j) { pairs[count++] = {i, j}; });
    return pairs;
  }();

  template <int kIndex>
  static constexpr int kFirst = kPairs[kIndex].first;
  template <int kIndex>
  static constexpr int kSecond = kPairs[kIndex].second;
};

template <class Key>
__device__ __forceinline__ void exchange(Key& first, Key& second) {
  if constexpr (sizeof(Key) > 4) {
    const Key a = first;
    const bool swaps = second < a;
    first = swaps ? second : a;
    second = swaps ? a : second;
  } else {
    const Key smaller = min(first, second);
    second = max(first, second);
    first = smaller;
  }
}

template <int kLength, class Key, int... kIndices>
__device__ __forceinline__ void run_comparators(Key* keys,
                                                std::integer_sequence<int, kIndices...>) {
  using Own = Comparators<kLength>;
  (exchange(keys[Own::template kFirst<kIndices>], keys[Own::template kSecond<kIndices>]), ...);
}

// The first kLength.
template <int kLength, class Key>
__device__ __forceinline__ void sort_registers(Key* keys) {
  run_comparators<kLength>(keys, std::make_integer_sequence<int, Comparators<kLength>::kCount>());
}

// For a power of two of keys that rise and then fall, or the reverse.
template <int kLength, class Key>
__device__ __forceinline__ void sort_bitonic(Key (&keys)[kLength]) {
#pragma unroll
  for (int distance = kLength / 2; distance > 0; distance /= 2) {
#pragma unroll
    for (int i = 0; i < kLength; ++i) {
      if ((i & distance) == 0) exchange(keys[i], keys[i + distance]);
    }
  }
}

// Each of `size` neighbouring lanes, a power of two, ends up with its part of all their keys in
// order. The whole warp must call this.
template <int kLength, class Key>
__device__ __forceinline__ void sort_across_lanes(Key (&keys)[kLength], int size) {
  sort_registers<kLength>(keys);
  // Bitonic merges, whose first step meets the other half backwards.
#pragma unroll 1
  for (int half = 1; half < size; half *= 2) {
    const auto keep = [&](Key& own, Key other, int distance) {
      own = threadIdx.x & distance ? max(own, other) : min(own, other);
    };
#pragma unroll
    for (int i = 0; i < kLength / 2; ++i) {
      const Key last = __shfl_xor_sync(kWholeWarp, keys[kLength - 1 - i], 2 * half - 1);
      keep(keys[kLength - 1 - i], __shfl_xor_sync(kWholeWarp, keys[i], 2 * half - 1), half);
      keep(keys[i], last, half);
    }
#pragma unroll 1
    for (int distance = half / 2; distance > 0; distance /= 2) {
#pragma unroll
      for (Key& own : keys) keep(own, __shfl_xor_sync(kWholeWarp, own, distance), distance);
    }
    sort_bitonic(keys);
  }
}

}  // namespace gpuops::cuda
