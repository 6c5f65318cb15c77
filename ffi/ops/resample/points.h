#pragma once

#include <array>
#include <cstdint>
#include <limits>

#include "ops/resample/sampler.h"
#include "runtime/call.h"
#include "slices/operand.h"

namespace gpuops {

// The points of a call, and the images that they lie in.
//
// The coordinates are an array for each of the image's axes, or one with all of them along the
// call's `coordinate_axis`, so that it need not be split by a copy.
struct Points {
  static constexpr int64_t kLongestSide = int64_t{1} << 28;

  std::array<Operand, kMostImageAxes> coordinates;
  Operand images;
  Interpolation how;
  int64_t count;
  int64_t row_length;  // Of the points.

  Points(const Call& call, const Buffer& image);

  // The loop's, with extent 1 along the coordinates.
  static Shape extents(const Call& call);

  // Whether float32 is too narrow for the arithmetic.
  bool need_double() const;

  GPUOPS_HOST_DEVICE int64_t image_offset(int64_t index) const {
    return images.indexer.is_constant() ? 0 : images.indexer.offset(index);
  }

  // For an array whose dtype is not Real. An integer that Real cannot hold gives NaN, which is
  // neither interior nor far.
  template <class Real>
  GPUOPS_OUTLINED static Real converted(const void* data, DType type, int64_t offset) {
    const Number number = Number::at(data, type, offset);
    const double value = number.to_double();
    return static_cast<Real>(value) == value ? static_cast<Real>(value)
                                             : std::numeric_limits<Real>::quiet_NaN();
  }

  template <class Real>
  GPUOPS_HOST_DEVICE bool holds_reals(int axis) const {
    return coordinates[axis].type.is_float() && coordinates[axis].type.bytes == sizeof(Real);
  }

 private:
  Points(const Call& call, const Buffer& image, const Shape& extents);
};

}  // namespace gpuops
