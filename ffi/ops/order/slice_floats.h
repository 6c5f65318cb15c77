#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "numeric/decimal.h"
#include "numeric/indexer.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// Floats for each slice, such as q or sigma. Host values arrive as the halves of float64s.
class SliceFloats {
 public:
  SliceFloats() : indexer_({}, {}) {}

  SliceFloats(const Call& call, std::string_view name)
      : SliceFloats(call.operand(name), call.kept_extents()) {}

  GPUOPS_HOST_DEVICE int64_t count() const { return count_; }
  GPUOPS_HOST_DEVICE bool is_traced() const { return type_.is_float(); }

  GPUOPS_HOST_DEVICE double at(int64_t slice, int64_t index = 0) const {
    const int64_t offset = indexer_.offset(slice);
    if (is_traced()) {
      return type_.bytes == 8 ? static_cast<const double*>(data_)[offset + index]
                              : as_decimal(static_cast<const float*>(data_)[offset + index]);
    }
    const uint32_t* halves = static_cast<const uint32_t*>(data_) + offset + 2 * index;
    return std::bit_cast<double>(halves[0] | uint64_t{halves[1]} << 32);
  }

 private:
  SliceFloats(const Buffer& buffer, const Shape& kept)
      : data_(buffer.data), type_(buffer.type), indexer_(kept, buffer.strides) {
    require((type_.bytes == 4 || type_ == kFloat64) && buffer.core.size() == 2 &&
                buffer.core[1] == (is_traced() ? 1 : 2),
            "q and sigma must be float32, float64, or the halves of float64s");
    count_ = buffer.core[0];
  }

  const void* data_ = nullptr;
  DType type_ = kFloat32;
  int64_t count_ = 0;
  Indexer indexer_;
};

}  // namespace gpuops
