#pragma once

#include <cstddef>
#include <cstdint>

#include "numeric/dtype.h"
#include "numeric/indexer.h"
#include "numeric/portable.h"

namespace gpuops {

// The elements of one slice of an array, or of one leaf of a tree, in their order.
struct Row {
  const std::byte* data;
  DType type;
  int64_t length;
  int64_t step = 1;
  // Only where they do not all lie `step` apart.
  const Indexer* element = nullptr;
  // If there is one: a flag for each element, which is 0 for padding.
  const uint8_t* where = nullptr;
  // If there is one: a result that is laid out as the elements are.
  uint8_t* mask = nullptr;

  GPUOPS_HOST_DEVICE int64_t offset(int64_t index) const {
    return element != nullptr ? element->offset(index) : index * step;
  }
  GPUOPS_HOST_DEVICE bool is_contiguous() const { return step == 1 && element == nullptr; }

  GPUOPS_HOST_DEVICE bool includes(int64_t index) const {
    return index < length && (where == nullptr || where[index] != 0);
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE const Bits* elements() const {
    return reinterpret_cast<const Bits*>(data);
  }
};

// A row, and a place in it.
struct RowPart {
  Row row;
  int64_t first;
};

}  // namespace gpuops
