#pragma once

#include <cstdint>

#include "numeric/divisor.h"
#include "numeric/interval.h"
#include "numeric/portable.h"
#include "runtime/call.h"
#include "runtime/operand.h"

namespace gpuops {

// The number of leading dimensions that hold all of the buffers' variation.
size_t varying_rank(std::initializer_list<const Buffer*> buffers);

// "Is x outside center ± radius?" for every element of a call, in row-major order.
// A *run* is a stretch of consecutive elements that share their bounds by broadcasting.
struct Predicate {
  int64_t size;
  bool flag_nan;
  Divisor run;
  Operand x;       // Indexed by element.
  Operand center;  // Indexed by run.
  Operand radius;  // Indexed by run.

  explicit Predicate(const Call& call);

  template <class Bits>
  GPUOPS_HOST_DEVICE OutsideTest<Bits> test() const {
    return {x.type, flag_nan};
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE Interval<Bits> interval(int64_t run_index) const {
    return interval_around(Format<Bits>(x.type), center.number(run_index), radius.number(run_index),
                           flag_nan);
  }

 private:
  Predicate(const Call& call, size_t run_rank);
};

// How per-column bounds repeat: the loop shape falls into equal segments, and within a segment,
// elements `period` apart have the same bounds. A kernel can then reuse each interval many times.
struct Repetition {
  int64_t period = 1;
  int64_t segment = 1;

  // The repetition with the most repeats along which none of the buffers moves.
  static Repetition find(ShapeView loop, std::initializer_list<const Buffer*> buffers);

  int64_t repeats() const { return segment / period; }
};

}  // namespace gpuops
