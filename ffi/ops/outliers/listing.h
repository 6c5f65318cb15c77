#pragma once

#include <cstdint>

#include "runtime/call.h"
#include "slices/index_array.h"
#include "slices/operand.h"

namespace gpuops {

// The results of a selection. The loop shape falls into equal panels, one for each batch element,
// and each panel has a count and a list of `capacity` slots.
struct Listing {
  static constexpr int kMostDimensions = 32;

  int64_t panels = 0;
  int64_t panel_length = 0;
  int64_t capacity = 0;
  IndexArray counts;

  explicit Listing(const Call& call);

  // Lists elements of x, and spoils `indices`. `each(body)` calls `body(i, rank)` for each index
  // that is to be listed, at slot `first_slot + rank`.
  template <class Bits, int kMost, class Each>
  GPUOPS_HOST_DEVICE void write(const Operand& x, int64_t (&indices)[kMost], int64_t first_slot,
                                Each each) const {
    if (values_ != nullptr) {
      // All loads come before the first store, so that they overlap.
      Bits values[kMost] = {};
      if (x.indexer.is_identity()) {
        const Bits* elements = x.elements<Bits>();
        each([&](int i, uint32_t) { values[i] = elements[indices[i]]; });
      } else {
        each([&](int i, uint32_t) { values[i] = x.at<Bits>(indices[i]); });
      }
      Bits* list = static_cast<Bits*>(values_) + first_slot;
      each([&](int i, uint32_t rank) { list[rank] = values[i]; });
    }
    if (panels > 1) {
      each([&](int i, uint32_t) { indices[i] = panel_divisor_.remainder(indices[i]); });
    }
    GPUOPS_ROLLED
    for (int axis = dimension_count_ - 1; axis > 0; --axis) {
      const Dimension dimension = dimensions_[axis];
      each([&](int i, uint32_t rank) {
        dimension.indices.store(first_slot + rank, dimension.extent.remainder(indices[i]));
        indices[i] = dimension.extent.quotient(indices[i]);
      });
    }
    dimensions_[0].indices.with_elements([&]<class Index>(Index* elements) {
      Index* list = elements + first_slot;
      each([&](int i, uint32_t rank) { list[rank] = static_cast<Index>(indices[i]); });
    });
  }

  bool has_values() const { return values_ != nullptr; }

  template <class Bits>
  GPUOPS_HOST_DEVICE void pad(int64_t slot) const {
    if (values_ != nullptr) static_cast<Bits*>(values_)[slot] = 0;
    GPUOPS_ROLLED
    for (int i = 0; i < dimension_count_; ++i) {
      dimensions_[i].indices.store(slot, dimensions_[i].unused);
    }
  }

 private:
  struct Dimension {
    IndexArray indices;
    Divisor extent;
    int64_t unused = 0;  // What an unused slot holds.
  };

  void* values_ = nullptr;
  Divisor panel_divisor_;
  int dimension_count_ = 0;
  Dimension dimensions_[kMostDimensions];
};

}  // namespace gpuops
