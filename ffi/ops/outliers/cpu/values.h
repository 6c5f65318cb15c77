#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "numeric/number.h"
#include "slices/cpu/widen.h"

namespace gpuops::cpu {

// Some elements of x, of the centers or of the radii, in order. Or one number for all of them.
struct Values {
  // So many are widened at once.
  static constexpr int kBatch = 1024;

  const void* elements;  // Null for one number.
  Number constant;       // Its type is the elements' too.

  DType type() const { return constant.type; }
  Number operator[](int64_t index) const {
    return elements == nullptr ? constant : Number::at(elements, type(), index);
  }

  Values from(int64_t index) const {
    if (elements == nullptr) return *this;
    return {static_cast<const std::byte*>(elements) + index * type().bytes, constant};
  }

  bool fit_double() const {
    return type().fits_double() ||
           (elements == nullptr && std::fabs(constant.to_double()) < 0x1p52);
  }

  // Whether they have this integer type, or are one integer that it holds.
  bool are_of(DType integer) const {
    if (elements != nullptr || type().is_float()) return type() == integer;
    const WideInt own = constant.to_integer();
    const WideInt cut =
        Number{integer, own.low & ~uint64_t{0} >> (64 - 8 * integer.bytes)}.to_integer();
    return own.high == cut.high && own.low == cut.low;
  }

  // The first `count` as a type that holds them: in place, or else in `space`.
  template <class Value>
  const Value* as(int count, Value* space) const {
    if constexpr (std::is_integral_v<Value>) {
      if (elements != nullptr) return static_cast<const Value*>(elements);
      std::fill_n(space, count, static_cast<Value>(constant.to_integer().low));
    } else if (elements == nullptr) {
      std::fill_n(space, count, static_cast<Value>(constant.to_double()));
    } else if (type().bytes == sizeof(Value) && type().is_float()) {
      return static_cast<const Value*>(elements);
    } else {
      widen(elements, type(), count, space);
    }
    return space;
  }
};

}  // namespace gpuops::cpu
