#pragma once

#include <algorithm>
#include <cstdint>

#include "ops/order/tree_quantile.h"
#include "slices/cpu/reader.h"
#include "slices/cpu/row_keys.h"

namespace gpuops::cpu {

template <class Key>
class SliceReader<Key, TreeSlices> {
 public:
  SliceReader(const TreeSlices& slices, int64_t index) : slice_(slices, index) {}

  // Writes the keys of the elements that lie in some whole chunks, and returns their number.
  int64_t read(int64_t first, int64_t count, Key* keys, double* = nullptr) const {
    int64_t size = 0;
    for (int64_t done = 0; done < count;) {
      const auto [row, start] = slice_.at(first + done);
      const int64_t own = std::clamp<int64_t>(row.length - start, 0, count - done);
      Key* added = keys + size;
      read_keys(*slice_.all, row, start, own, added);
      if (row.where == nullptr) size += own;
      for (int64_t i = 0; row.where != nullptr && i < own; ++i) {
        keys[size] = added[i];
        size += row.where[start + i];
      }
      done += round_up<int64_t>(std::max<int64_t>(own, 1), TreeSlices::kChunk);
    }
    return size;
  }

 private:
  TreeSlice slice_;
};

}  // namespace gpuops::cpu
