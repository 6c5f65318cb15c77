#pragma once

#include <cstdint>
#include <optional>

#include "ops/top/ranking.h"
#include "runtime/backends.h"
#include "runtime/workspace.h"
#include "slices/index_array.h"
#include "slices/slice_numbers.h"
#include "slices/slice_rows.h"

namespace gpuops {

// The k best elements of each slice, as a sorted list or as a mask.
//
// Cut a slice into groups of neighbours, and choose the k groups with the best maxima. The k best
// elements lie in those, ties included. So a long slice is read once, for its maxima, and only they
// and the chosen groups are searched. The maxima may have maxima of their own, in further *levels*.
struct TopK {
  // What a CUDA block can search, in bytes of keys, and what it can sort.
  static constexpr int kSearchedBytes = 1 << 16;
  static constexpr int kSortedBytes = 1 << 14;
  static constexpr int kMostLevels = 4;
  static constexpr int kFewestGroupBits = 3, kMostGroupBits = 7;
  // Each slice's maxima start on a multiple of this.
  static constexpr int kLevelAlignment = 4;

  Ranking ranking;
  SliceRows rows;

  // Python plans the levels, since it must provide their workspace.
  int levels;
  int group_bits;
  Workspace workspace;
  // A mask has one for each slice. With levels, this is the largest.
  int64_t k;

  // For a mask.
  SliceNumbers each_k;

  // For a list, whose places lie as far apart as a slice's elements.
  void* values = nullptr;
  IndexArray indices;
  Divisor inner;

  TopK(const Call& call, bool is_mask)
      : ranking(call, call.operand("x").type),
        rows(call, "x"),
        levels(static_cast<int>(call.parameters().integer("levels"))),
        group_bits(static_cast<int>(call.parameters().integer("group_bits"))),
        workspace(call),
        k(is_mask ? call.parameters().integer("most") : call.result("values").core_size()) {
    require(k <= rows.length, "k exceeds the length of the axis");
    if (is_mask) {
      rows.add_mask(call, call.result("mask"));
      each_k = SliceNumbers(call, "k");
      return;
    }
    require(call.result("values").size() == rows.count * k &&
                call.result("indices").size() == rows.count * k,
            "each slice needs k values and indices");
    values = call.result("values").data;
    indices = IndexArray(call.result("indices"), rows.length - 1);
    inner = Divisor(product(call.loop().last(-1 - call.parameters().integers("axes").back())));
  }

  GPUOPS_HOST_DEVICE bool is_mask() const { return rows.mask != nullptr; }
  bool has_work() const { return rows.count > 0 && rows.length > 0 && (k > 0 || is_mask()); }

  GPUOPS_HOST_DEVICE int64_t k_of(int64_t slice) const {
    return is_mask() ? each_k.count_at(slice, 0, levels > 0 ? k : rows.length) : k;
  }

  GPUOPS_HOST_DEVICE int64_t list_start(int64_t slice) const {
    return slice + inner.quotient(slice) * inner.value() * (k - 1);
  }

  // Without a score that tells the element, this reads it again.
  template <class Key>
  GPUOPS_KERNEL void list(const Row& row, int64_t start, int64_t place, int64_t index,
                          std::optional<Key> score = {}) const {
    const int64_t slot = start + place * inner.value();
    indices.store(slot, index);
    with_width_for<Key>(row.type, [&]<class Bits>(Bits) {
      static_cast<Bits*>(values)[slot] = score && ranking.tells_element(*score)
                                             ? ranking.element(static_cast<Bits>(*score))
                                             : row.elements<Bits>()[row.offset(index)];
    });
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
