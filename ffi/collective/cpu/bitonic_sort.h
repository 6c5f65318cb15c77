// Batcher's bitonic sort, in vectors. The lane is the high part of a key's place, so that all but a
// few stages compare whole vectors.
#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>

#include "runtime/cpu/vectorize.h"

namespace gpuops::cpu {

template <class Key>
class BitonicSort {
 public:
  // Sorts `key_at(0)` and so on, and calls `put(rank, key)` for each.
  template <class KeyAt, class Put>
  static void run(int count, KeyAt key_at, Put put) {
    const int rows = static_cast<int>(std::bit_ceil<unsigned>((count + kLanes - 1) / kLanes));
    const auto room = std::make_unique_for_overwrite<Row[]>(rows);
    vectorized([=, all = room.get()] {
      auto* flat = reinterpret_cast<Signed*>(all);
      for (int i = 0; i < count; ++i) flat[i] = static_cast<Signed>(key_at(i) ^ kTopBit);
      std::fill(flat + count, flat + rows * kLanes, static_cast<Signed>(~kTopBit));
      sort(all, rows);
      for (int lane = 0; lane < kLanes; ++lane) {
        for (int row = 0, end = std::min(rows, count - lane * rows); row < end; ++row)
          put(lane * rows + row, static_cast<Key>(flat[row * kLanes + lane]) ^ kTopBit);
      }
    });
  }

 private:
  // AVX2 compares only signed words of 64 bits.
  using Signed = std::make_signed_t<Key>;
  typedef Signed Vector __attribute__((vector_size(32), may_alias));
  struct alignas(32) Row {
    Vector lanes;
  };
  static constexpr int kLanes = sizeof(Vector) / sizeof(Key);
  static constexpr Key kTopBit = Key{1} << (8 * sizeof(Key) - 1);

  static void sort(Row* all, int rows) {
    for (int merged = 2; merged <= rows * kLanes; merged *= 2) {
      // Every other block must fall, and so is complemented. That of the last round is undone.
      const int turning = merged == 2 ? 2 : merged | merged / 2;
      Vector of_lanes;
      for (int lane = 0; lane < kLanes; ++lane) of_lanes[lane] = -parity(lane * rows & turning);
      for (int row = 0; row < rows; ++row) all[row].lanes ^= of_lanes ^ -parity(row & turning);

      if (kLanes > 4 && merged > 4 * rows) exchange_lanes<kLanes / 2>(all, rows);
      if (merged > 2 * rows) exchange_lanes<2>(all, rows);
      if (merged > rows) exchange_lanes<1>(all, rows);
      int size = std::min(merged, rows);
      for (; size >= 8; size /= 8) exchange_rows<8>(all, rows, size / 8);
      if (size == 4) exchange_rows<4>(all, rows, 1);
      if (size == 2) exchange_rows<2>(all, rows, 1);
    }
  }

  static Signed parity(unsigned bits) { return std::popcount(bits) & 1; }

  template <int kDistance>
  static void exchange_lanes(Row* all, int rows) {
    [=]<int... kLane>(std::integer_sequence<int, kLane...>) {
      for (int row = 0; row < rows; ++row) {
        const Vector own = all[row].lanes;
        const Vector other = {own[kLane ^ kDistance]...};
        const Vector low = own < other ? own : other, high = own < other ? other : own;
        all[row].lanes = Vector{(kLane & kDistance)...} != 0 ? high : low;
      }
    }(std::make_integer_sequence<int, kLanes>());
  }

  // Several stages at once, for kCount rows in registers.
  template <int kCount>
  static void exchange_rows(Row* all, int rows, ptrdiff_t step) {
    for (Row* block = all; block < all + rows; block += kCount * step) {
      for (Row* first = block; first < block + step; ++first) {
        Vector own[kCount];
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i) own[i] = first[i * step].lanes;
#pragma GCC unroll 3
        for (int distance = kCount / 2; distance > 0; distance /= 2) {
#pragma GCC unroll 8
          for (int i = 0; i < kCount; ++i) {
            if ((i & distance) != 0) continue;
            const Vector a = own[i], b = own[i + distance];
            own[i] = a < b ? a : b, own[i + distance] = a < b ? b : a;
          }
        }
#pragma GCC unroll 8
        for (int i = 0; i < kCount; ++i) first[i * step].lanes = own[i];
      }
    }
  }
};

}  // namespace gpuops::cpu
