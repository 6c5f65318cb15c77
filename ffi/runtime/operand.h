#pragma once

#include <cstdint>

#include "numeric/dtype.h"
#include "numeric/indexer.h"
#include "numeric/number.h"
#include "numeric/portable.h"
#include "runtime/call.h"

namespace gpuops {

// A read-only array that broadcasts to `extents`, in a form that kernels take by value.
struct Operand {
  // A host scalar arrives as 32-bit words: its low half, its high half and its Kind.
  static constexpr int kScalarWords = 3;

  const void* data;
  DType type;
  bool is_host_scalar;
  Indexer indexer;

  Operand(const Buffer& buffer, ShapeView extents)
      : data(buffer.data),
        type(buffer.type),
        is_host_scalar(buffer.core_size == kScalarWords),
        indexer(extents, buffer.strides) {}

  template <class Bits>
  GPUOPS_HOST_DEVICE const Bits* elements() const {
    return static_cast<const Bits*>(data);
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE Bits at(int64_t index) const {
    return elements<Bits>()[indexer.offset(index)];
  }

  GPUOPS_HOST_DEVICE Number number(int64_t index) const {
    if (is_host_scalar) {
      const auto* words = elements<uint32_t>();
      return {{static_cast<Kind>(words[2]), 8, 52}, words[0] | uint64_t{words[1]} << 32};
    }
    const int64_t offset = indexer.offset(index);
    return {type, with_width(type, [&]<class Bits>(Bits) -> uint64_t {
              return elements<Bits>()[offset];
            })};
  }
};

}  // namespace gpuops
