#pragma once

#include <cstdint>

#include "numeric/ranks.h"
#include "ops/sort/sort.h"

namespace gpuops::cpu {

void sort_side_by_side(const Sort& op, const ThreadPool& pool);
void sort_by_digits(const Sort& op, const ThreadPool& pool);

// Where a slice starts. Its elements lie `op.inner` apart.
inline int64_t start_of(const Sort& op, int64_t slice) {
  return slice + slice / op.inner * op.inner * (op.length - 1);
}

// Those that would change on the way to a key and back.
template <class Bits>
Bits lost_bits(const SortOrder<Bits>& order, Bits bits) {
  return order.element(order.key(bits)) ^ bits;
}

// Gives a sorted slice its own zeros and NaNs back, in their order.
template <class Bits>
void restore_ties(const Sort& op, const SortOrder<Bits>& order, int64_t start) {
  const Bits* x = static_cast<const Bits*>(op.x) + start;
  Bits* sorted = static_cast<Bits*>(op.sorted) + start;
  for (const Bits key : {order.zero(), order.nan()}) {
    int64_t rank = partition_point(
        op.length, [&](int64_t i) { return order.key(sorted[i * op.inner]) < key; });
    for (int64_t i = 0; rank < op.length && order.key(sorted[rank * op.inner]) == key; ++rank) {
      while (order.key(x[i * op.inner]) != key) ++i;
      sorted[rank * op.inner] = x[i++ * op.inner];
    }
  }
}

}  // namespace gpuops::cpu
