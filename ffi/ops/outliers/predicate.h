#pragma once

#include <cstdint>

#include "numeric/divisor.h"
#include "numeric/interval.h"
#include "numeric/portable.h"
#include "runtime/call.h"
#include "slices/operand.h"
#include "slices/slicing.h"

namespace gpuops {

// Whether the center and the radius hold the keys at an interval's two ends instead.
bool has_keys(const Call& call);

// The slicings in which a slice has one center and one radius, and one element of any `result`.
Slicings slicings_of_bounds(const Call& call, const Buffer* result = nullptr);

// "Is x outside center ± radius?" for every element of a call, in one of those slicings.
struct Predicate {
  int64_t size;
  bool flag_nan;
  bool has_keys;
  Divisor length;  // Of a slice.
  Operand x;       // Indexed by element.
  Operand center;  // Indexed by slice.
  Operand radius;  // Indexed by slice.

  Predicate(const Call& call, const Slicing& slicing);

  bool has_constant_bounds() const {
    return center.indexer.is_constant() && radius.indexer.is_constant();
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE OutsideTest<Bits> test() const {
    return {x.type, flag_nan};
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE Interval<Bits> given_keys(int64_t slice) const {
    return {center.at<Bits>(slice), radius.at<Bits>(slice)};
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE Interval<Bits> interval(int64_t slice) const {
    if (has_keys) return given_keys<Bits>(slice);
    return interval_around(Format<Bits>(x.type), center.number(slice), radius.number(slice),
                           flag_nan);
  }
};

}  // namespace gpuops
