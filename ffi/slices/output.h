#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

#include "numeric/format.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// A result of any dtype, mostly with one number for each slice, or for each slice and quantile.
struct Output {
  void* data = nullptr;
  DType type = kFloat32;

  Output() = default;

  explicit Output(const Buffer& result) : data(result.data), type(result.type) {}

  Output(const Call& call, std::string_view name, int64_t per_slice = 1)
      : Output(call.result(name)) {
    require(call.result(name).size() == product(call.kept_extents()) * per_slice,
            "a result does not have one number for each slice");
  }

  GPUOPS_HOST_DEVICE void store_bits(int64_t slot, uint64_t bits) const {
    with_width(type, [&]<class Bits>(Bits) { static_cast<Bits*>(data)[slot] = bits; });
  }

  // An element of a tree may have been widened to float64, which the result need not have.
  GPUOPS_HOST_DEVICE void store_element(int64_t slot, uint64_t bits, DType own) const {
    if (own.bytes > type.bytes)
      bits = Format<uint32_t>(kFloat32).nearest(std::bit_cast<double>(bits));
    store_bits(slot, bits);
  }

  // Rounds to the nearest float.
  GPUOPS_HOST_DEVICE void store(int64_t slot, double value) const {
    if (type.bytes == 4) {
      static_cast<float*>(data)[slot] = static_cast<float>(value);
    } else if (type == DType{kBFloat16}) {
      static_cast<uint16_t*>(data)[slot] = Format<uint16_t>(kBFloat16).nearest(value);
    } else {
      store_any(*this, slot, value);
    }
  }

 private:
  GPUOPS_OUTLINED static void store_any(Output output, int64_t slot, double value) {
    output.store_bits(slot, output.type.bytes == 8 ? std::bit_cast<uint64_t>(value)
                                                   : Format<uint16_t>(output.type).nearest(value));
  }
};

}  // namespace gpuops
