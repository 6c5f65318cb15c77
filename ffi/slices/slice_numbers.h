#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <string_view>

#include "numeric/decimal.h"
#include "numeric/indexer.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// Numbers for each slice, such as q, sigma or k. Host values arrive as two halves of 32 bits.
class SliceNumbers {
 public:
  SliceNumbers() : indexer_({}, {}) {}

  SliceNumbers(const Call& call, std::string_view name)
      : SliceNumbers(call.operand(name), call.kept_extents()) {}

  GPUOPS_HOST_DEVICE int64_t count() const { return count_; }
  GPUOPS_HOST_DEVICE bool is_traced() const { return is_traced_; }

  GPUOPS_HOST_DEVICE bool are_shared() const { return indexer_.is_constant(); }

  GPUOPS_HOST_DEVICE double at(int64_t slice, int64_t index = 0) const {
    const int64_t offset = indexer_.offset(slice);
    if (is_traced()) {
      return type_.bytes == 8 ? static_cast<const double*>(data_)[offset + index]
                              : as_decimal(static_cast<const float*>(data_)[offset + index]);
    }
    const uint32_t* halves = static_cast<const uint32_t*>(data_) + offset + 2 * index;
    return std::bit_cast<double>(halves[0] | uint64_t{halves[1]} << 32);
  }

  // For k, which is an unsigned integer or the halves of one.
  GPUOPS_HOST_DEVICE int64_t count_at(int64_t slice, int64_t index, int64_t most) const {
    const int64_t offset = indexer_.offset(slice) + (is_traced() ? index : 2 * index);
    const uint32_t* words = static_cast<const uint32_t*>(data_) + offset * (type_.bytes / 4);
    const uint64_t high = type_.bytes == 8 || !is_traced() ? words[1] : 0;
    return static_cast<int64_t>(std::min<uint64_t>(high << 32 | words[0], most));
  }

 private:
  SliceNumbers(const Buffer& buffer, const Shape& kept)
      : data_(buffer.data), type_(buffer.type), indexer_(kept, buffer.strides) {
    require(type_.bytes >= 4 && buffer.core.size() == 2 &&
                (buffer.core[1] == 1 || (buffer.core[1] == 2 && type_.bytes == 4)),
            "q, sigma and k must have 32 or 64 bits, or come as two halves");
    is_traced_ = buffer.core[1] == 1;
    count_ = buffer.core[0];
  }

  const void* data_ = nullptr;
  DType type_ = kFloat32;
  bool is_traced_ = false;
  int64_t count_ = 0;
  Indexer indexer_;
};

}  // namespace gpuops
