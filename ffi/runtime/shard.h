#pragma once

#include <cstdint>

#include "numeric/divisor.h"
#include "numeric/portable.h"
#include "runtime/call.h"

namespace gpuops {

// Where a call's loop shape lies in the whole array, for an op that Grid.call has `located`.
//
// XLA gives all shards one shape, so the last ones of an uneven array end in padding, which holds
// arbitrary values. Only the device knows which shard it has: the last operand holds the grid
// coordinates of its cells.
class Shard {
 public:
  explicit Shard(const Call& call);

  // The loop shape of the whole array.
  static ShapeView whole(const Call& call);

  // Whether any shard of the array has padding.
  GPUOPS_HOST_DEVICE bool is_uneven() const { return uneven_; }

  GPUOPS_HOST_DEVICE bool is_padding(int64_t index) const {
    bool padding = false;
    GPUOPS_ROLLED
    for (int i = 0; i < cut_count_; ++i) {
      const Cut& cut = cuts_[i];
      padding |= start(cut) + cut.extent.remainder(cut.inner.quotient(index)) >= cut.whole;
    }
    return padding;
  }

  // The row-major index in the whole array. Each step widens one dimension.
  GPUOPS_HOST_DEVICE int64_t global_index(int64_t index) const {
    GPUOPS_ROLLED
    for (int i = 0; i < cut_count_; ++i) {
      const Cut& cut = cuts_[i];
      const int64_t outer = cut.extent.quotient(cut.inner.quotient(index));
      index += (outer * (cut.whole - cut.extent.value()) + start(cut)) * cut.inner.value();
    }
    return index;
  }

 private:
  static constexpr int kMostCuts = 10;

  // A dimension that is split between devices.
  struct Cut {
    Divisor extent;
    Divisor inner;  // The number of elements in the later dimensions.
    int64_t whole = 0;
    uint32_t cells = 1;
    int axis = 0;
  };

  GPUOPS_HOST_DEVICE int64_t start(const Cut& cut) const {
    return first_cell_[cut.axis] / cut.cells * cut.extent.value();
  }

  const uint32_t* first_cell_ = nullptr;
  bool uneven_ = false;
  int cut_count_ = 0;
  Cut cuts_[kMostCuts];
};

}  // namespace gpuops
