#pragma once

#include <array>
#include <utility>

#include "ops/order/batcher.h"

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
  const Key smaller = min(first, second);
  second = max(first, second);
  first = smaller;
}

template <class Key, int kLength, int... kIndices>
__device__ __forceinline__ void sort_registers(Key (&keys)[kLength],
                                               std::integer_sequence<int, kIndices...>) {
  using Own = Comparators<kLength>;
  (exchange(keys[Own::template kFirst<kIndices>], keys[Own::template kSecond<kIndices>]), ...);
}

template <class Key, int kLength>
__device__ __forceinline__ void sort_registers(Key (&keys)[kLength]) {
  sort_registers(keys, std::make_integer_sequence<int, Comparators<kLength>::kCount>());
}

}  // namespace gpuops::cuda
