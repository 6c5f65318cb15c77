#pragma once

#include <cstdint>

#include "numeric/divisor.h"
#include "numeric/portable.h"
#include "runtime/call.h"

namespace gpuops {

// One for each of the call's `uneven_axes`, in the device's memory.
const int64_t* valid_extents(const Call& call);

// The elements of a shard that lie beyond the end of the whole array, and hold arbitrary values.
//
// XLA gives all shards one shape, and runs one program on them. So only the device knows how much
// of its own is valid, from the operand that a signature with `skips_padding` has.
class Padding {
 public:
  Padding() = default;
  explicit Padding(const Call& call);

  // Whether any shard of the array has some.
  GPUOPS_HOST_DEVICE bool exists() const { return axis_count_ > 0; }

  // Takes a row-major index into the loop shape.
  GPUOPS_HOST_DEVICE bool contains(int64_t index) const {
    bool beyond = false;
    GPUOPS_ROLLED
    for (int i = 0; i < axis_count_; ++i) {
      beyond |= axes_[i].extent.remainder(axes_[i].inner.quotient(index)) >= valid_extents_[i];
    }
    return beyond;
  }

 private:
  static constexpr int kMostAxes = 10;

  struct Axis {
    Divisor extent;
    Divisor inner;  // The number of elements in the later dimensions.
  };

  const int64_t* valid_extents_ = nullptr;
  int axis_count_ = 0;
  Axis axes_[kMostAxes];
};

}  // namespace gpuops
