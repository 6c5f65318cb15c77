#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/row.h"
#include "slices/slices.h"

namespace gpuops {

// The slices of an operand along the call's `axes`.
struct SliceRows {
  SlicedOperand x;
  int64_t count = 0;
  int64_t length = 0;
  const uint8_t* where = nullptr;  // The same for all slices.
  uint8_t* mask = nullptr;
  Indexer mask_start = {{}, {}};

  SliceRows() = default;

  SliceRows(const Call& call, std::string_view name)
      : x(call, name),
        count(product(call.kept_extents())),
        length(product(call.reduced_extents())) {}

  void add_mask(const Call& call, const Buffer& result) {
    require(result.size() == count * length, "the mask must have the loop shape");
    mask = static_cast<uint8_t*>(result.data);
    mask_start = Indexer(call.kept_extents(), result.strides);
  }

  GPUOPS_HOST_DEVICE Row operator[](int64_t slice) const {
    return {static_cast<const std::byte*>(x.data) + x.start.offset(slice) * x.type.bytes,
            x.type,
            length,
            x.element.step(),
            x.element.is_linear() ? nullptr : &x.element,
            where,
            mask == nullptr ? nullptr : mask + mask_start.offset(slice)};
  }
};

}  // namespace gpuops
