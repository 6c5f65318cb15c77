#pragma once

#include <array>
#include <utility>

#include "collective/batcher.h"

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

}  // namespace gpuops::cuda
