#pragma once

#include <cstdint>
#include <numbers>

#include "numeric/divisor.h"
#include "ops/resample/pixels.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "slices/boundary.h"
#include "slices/operand.h"

namespace gpuops {

// Turns pixels into the coefficients of the cubic B-spline through them, along one axis.
//
// The filter's response falls by 0.268 with each pixel. Cut off below rounding error, it is a plain
// convolution, so every output stands alone and a NaN spreads only that far.
struct Prefilter {
  // As in SciPy, the modes that do not repeat first extend the image by this much.
  static constexpr int kMargin = 12;
  template <class Real>
  static constexpr int kReach = 4 * sizeof(Real);

  Operand images;
  Operand fill;
  void* result;
  DType result_type;
  Mode mode;
  int margin;
  // The transpose takes coefficients and gives pixels.
  bool is_transposed;
  int input_length = 0;
  int output_length = 0;
  // The lines along the axis are numbered (image, outer, inner), with this stride between elements.
  Divisor inner;
  Divisor outer;
  int64_t line_count = 0;

  explicit Prefilter(const Call& call)
      : images(call.operand("image"), call.loop()),
        fill(call.operand("fill"), call.loop()),
        result(call.result("filtered").data),
        result_type(call.result("filtered").type),
        mode(call.parameters().choice("mode", kModes)),
        margin(repeats(mode) ? 0 : kMargin),
        is_transposed(call.parameters().flag("transposed")) {
    const ShapeView sides = call.operand("image").core;
    const int64_t axis = call.parameters().integer("axis");
    require(axis >= 0 && axis < std::ssize(sides) && sides[axis] > 0 && sides[axis] < 1 << 29,
            "an image's side is out of range");
    input_length = static_cast<int>(sides[axis]);
    output_length = input_length + (is_transposed ? -2 : 2) * margin;
    outer = Divisor(product(sides.first(axis)));
    inner = Divisor(product(sides.subspan(axis + 1)));
    line_count = product(call.loop()) * product(sides) / input_length;
    require((result_type == kFloat64 || (result_type == kFloat32 && images.type.bytes < 8)) &&
                fill.type == images.type && output_length > 0 &&
                call.result("filtered").size() == line_count * output_length,
            "the result does not fit the image");
  }

  struct Line {
    int64_t image;
    // Of its first elements.
    int64_t input;
    int64_t output;
  };

  // `outers` counts through all the images.
  GPUOPS_HOST_DEVICE Line line(int64_t outers, int64_t inner_index) const {
    const int64_t output = outers * output_length * inner.value() + inner_index;
    const int64_t within = outer.peel(outers) * input_length * inner.value() + inner_index;
    return {outers, images.indexer.offset(outers) + within, output};
  }

  // The input on which an output is centred lies this much further on.
  GPUOPS_HOST_DEVICE int shift() const { return is_transposed ? margin : -margin; }

  // For any index.
  template <class Real>
  GPUOPS_OUTLINED Real input_at(const Line& line, int index) const {
    index = is_transposed ? fold(index, input_length, Mode::kConstant) : pixel(index, input_length);
    if (index == kBeyond) return is_transposed ? 0 : fill.number(line.image).to_double();
    return Number::at(images.data, images.type, line.input + index * inner.value()).to_double();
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

  // Completes the transpose of a line: what fell beyond its ends goes to the pixels that stood
  // there.
  template <class Real>
  GPUOPS_HOST_DEVICE void fold_ends(int64_t line_index) const {
    const int64_t inner_index = inner.peel(line_index);
    const Line own = line(line_index, inner_index);
    const int beyond = margin + kReach<Real>;
    GPUOPS_ROLLED
    for (int i = -beyond; i < beyond; ++i) {
      const int index = i < 0 ? i : output_length + i;
      const int target = pixel(index, output_length);
      if (target == kBeyond) continue;
      static_cast<Real*>(result)[own.output + target * inner.value()] += convolve<Real>(
          [&](int distance) { return input_at<Real>(own, index + margin + distance); });
    }
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  // Beyond a margin, SciPy reflects the extended image.
  GPUOPS_HOST_DEVICE int pixel(int index, int length) const {
    if (margin > 0) {
      const Mode far_mode = mode == Mode::kNearest ? Mode::kReflect : Mode::kMirror;
      index = fold(index + margin, length + 2 * margin, far_mode) - margin;
    }
    return fold(index, length, mode);
  }
};

}  // namespace gpuops
