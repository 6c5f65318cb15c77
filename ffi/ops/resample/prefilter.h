#pragma once

#include <cstdint>
#include <numbers>

#include "numeric/divisor.h"
#include "numeric/number.h"
#include "ops/resample/pixels.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/boundary.h"

namespace gpuops {

// Turns pixels into the coefficients of the cubic B-spline through them, along one axis.
//
// The filter's response falls by 0.268 with each pixel. Cut off below rounding error, it is a plain
// convolution, so every output stands alone and a NaN spreads only that far.
struct Prefilter {
  static constexpr int kReachPerByte = 4;
  template <class Real>
  static constexpr int kReach = kReachPerByte * sizeof(Real);

  const void* pixels;
  DType type;
  void* result;
  DType result_type;
  Mode mode;
  int length = 0;
  // The lines along the axis are numbered (outer, inner), with this stride between elements.
  Divisor inner;
  int64_t line_count = 0;

  explicit Prefilter(const Call& call)
      : pixels(call.operand("image").data),
        type(call.operand("image").type),
        result(call.result("filtered").data),
        result_type(call.result("filtered").type),
        mode(call.parameters().choice("mode", kModes)) {
    const ShapeView axes = call.parameters().integers("axes");
    require(axes.size() == 1 && repeats(mode), "it takes one axis, and a mode that repeats");
    const int64_t side = call.loop().end()[axes[0]];
    require(side > 0 && side < 1 << 29, "an image's side is out of range");
    length = static_cast<int>(side);
    inner = Divisor(product(call.loop().last(-1 - axes[0])));
    line_count = product(call.loop()) / length;
    require(result_type == kFloat64 || (result_type == kFloat32 && type.bytes < 8),
            "the result does not fit the image");
  }

  // The offset of a line's first element.
  GPUOPS_HOST_DEVICE int64_t line(int64_t outer_index, int64_t inner_index) const {
    return outer_index * length * inner.value() + inner_index;
  }

  // For any index.
  template <class Real>
  GPUOPS_OUTLINED Real input_at(int64_t line, int index) const {
    return Number::at(pixels, type, line + fold(index, length, mode) * inner.value()).to_double();
  }

  // Horner's rule takes in the two inputs at each distance, from the farthest, and then the center.
  template <class Real>
  GPUOPS_HOST_DEVICE static Real with_term(Real sum, Real term) {
    return sum * static_cast<Real>(std::numbers::sqrt3 - 2) + term;
  }
  template <class Real>
  GPUOPS_HOST_DEVICE static Real with_center(Real sum, Real center) {
    return with_term(sum, center) * std::numbers::sqrt3_v<Real>;
  }

  // `at(distance)` gives the input that far from the output.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <class Real, class At>
  GPUOPS_HOST_DEVICE static Real convolve(At at) {
    Real sum = at(-kReach<Real>) + at(kReach<Real>);
    GPUOPS_UNROLLED
    for (int distance = kReach<Real> - 1; distance > 0; --distance) {
      sum = with_term(sum, at(-distance) + at(distance));
    }
    return with_center(sum, at(0));
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
