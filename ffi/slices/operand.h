#pragma once

#include <cstdint>
#include <string>

#include "numeric/dtype.h"
#include "numeric/indexer.h"
#include "numeric/number.h"
#include "numeric/portable.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// A read-only array that broadcasts to `extents`, in a form that kernels take by value.
struct Operand {
  const void* data;
  DType type;
  bool is_host_scalar = false;
  Indexer indexer;

  Operand(const Buffer& buffer, ShapeView extents)
      : data(buffer.data), type(buffer.type), indexer(extents, buffer.strides) {}

  // A *bound* is an array, or a host scalar as three 32-bit words. A call has one of the two
  // (bound_operands in _core/scalars.py).
  static const Buffer& bound_buffer(const Call& call, const std::string& name) {
    return call.operands(name).empty() ? call.operand(name + "_words") : call.operand(name);
  }

  static Operand bound(const Call& call, const std::string& name, ShapeView extents) {
    const Buffer& buffer = bound_buffer(call, name);
    Operand operand(buffer, extents);
    operand.is_host_scalar = call.operands(name).empty();
    require(!operand.is_host_scalar || (buffer.size() == 3 && buffer.type.bytes == 4),
            "a host scalar must be three words");
    return operand;
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE const Bits* elements() const {
    return static_cast<const Bits*>(data);
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE Bits at(int64_t index) const {
    return elements<Bits>()[indexer.offset(index)];
  }

  GPUOPS_HOST_DEVICE Number number(int64_t index) const {
    if (is_host_scalar) return Number::of_words(elements<uint32_t>());
    return Number::at(data, type, indexer.offset(index));
  }
};

}  // namespace gpuops
