#pragma once

#include <cmath>
#include <cstdint>
#include <limits>

#include "ops/resample/pixels.h"
#include "ops/resample/points.h"
#include "ops/resample/sampler.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/operand.h"

namespace gpuops {

// The values of images at given points, or one of their partial derivatives.
//
// Each back end has a quick path for interior points. It leaves the others to this struct, and also
// any whose sum is not finite.
struct Sample {
  Points points;
  Operand fill;
  void* result;
  DType result_type;

  explicit Sample(const Call& call)
      : points(call, call.operand("image")),
        fill(call.operand("fill"), Points::extents(call)),
        result(call.result("samples").data),
        result_type(call.result("samples").type) {
    require(fill.type == points.images.type && call.result("samples").size() == points.count &&
                (points.how.order > 0 || result_type == fill.type),
            "the result does not fit the image and the coordinates");
  }

  template <class Body>
  void with_sampler(Body body) const {
    if (points.need_double() || result_type.bytes == 8) return body(Sampler<double>(points.how));
    body(Sampler<float>(points.how));
  }

  template <class Real>
  GPUOPS_HOST_DEVICE void write(int64_t index, Real value) const {
    write_pixel(result, result_type, index, value);
  }

  // For a point in the constant mode whose taps all lie outside.
  template <class Real>
  GPUOPS_HOST_DEVICE void write_fill(const Sampler<Real>& sampler, int64_t index) const {
    if (!sampler.is_derivative && (result_type != fill.type || !fill.indexer.is_constant())) {
      return write_own_fill<Real>(index);
    }
    with_pixel_format<Real>(result_type, [&]<class Bits>(Format<Bits>) {
      static_cast<Bits*>(result)[index] = sampler.is_derivative ? 0 : *fill.elements<Bits>();
    });
  }

  // A tap with no weight adds nothing, even if it is not finite. The slope towards it is then 0,
  // which a part of an image gives as -0.
  template <class Real>
  GPUOPS_OUTLINED void sample_anywhere(const Sampler<Real>& sampler, int64_t index) const {
    const Operand& images = points.images;
    const int64_t image = points.image_offset(index);
    Number pixel{};
    Real sum = 0;
    bool has_slope = true;
    const bool is_first = sampler.part.is_first(sampler.rank);
    const bool is_somewhere = sampler.for_each_tap(
        [&](int axis) { return points.coordinates[axis].number(index); },
        [&](Tap<Real> tap) {
          if (tap.weight == 0 || tap.offset == kElsewhere) return;
          if (tap.offset == kBeyond && !is_first) return;
          pixel = tap.offset == kBeyond ? fill.number(index)
                                        : Number::at(images.data, images.type, image + tap.offset);
          Real value = 0;
          with_pixel_format<Real>(pixel.type, [&]<class Bits>(Format<Bits> format) {
            value = pixel_value<Real>(format, static_cast<Bits>(pixel.bits));
          });
          if (tap.is_spent && !std::isfinite(value)) {
            has_slope = !sampler.is_derivative;
          } else {
            sum += tap.weight * value;
          }
        });
    if (is_somewhere ? sampler.order == 0 : !is_first) return copy(index, pixel);
    write<Real>(index, !is_somewhere             ? std::numeric_limits<Real>::quiet_NaN()
                       : has_slope               ? sum
                       : sampler.part.is_whole() ? Real{0}
                                                 : -Real{0});
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  GPUOPS_HOST_DEVICE void copy(int64_t index, Number pixel) const {
    with_width(result_type,
               [&]<class Bits>(Bits) { static_cast<Bits*>(result)[index] = pixel.bits; });
  }

  template <class Real>
  GPUOPS_OUTLINED void write_own_fill(int64_t index) const {
    const Number own = fill.number(index);
    result_type == fill.type ? copy(index, own) : write<Real>(index, own.to_double());
  }
};

// Sample, on a part of each image.
template <class Real>
struct SamplePart {
  Sample op;
  Sampler<Real> sampler;

  GPUOPS_KERNEL void answer(int64_t index) const { op.sample_anywhere(sampler, index); }
};

// Sample, with 2-D float32 images filtered by a GPU's texture units.
struct SampleTexture {
  // A replayed graph would use a texture that has been destroyed.
  static constexpr bool kStaysOutOfGraphs = true;
  // What CUDA allows a texture in linear memory, and the alignment that suits every GPU.
  static constexpr int64_t kTallest = 65000;
  static constexpr int64_t kWidest = 131072;
  static constexpr int64_t kAlignment = 512;

  Sample sample;
  int64_t pixel_count;
  // Holds a copy of the images if they are not aligned.
  Workspace workspace;

  explicit SampleTexture(const Call& call)
      : sample(call), pixel_count(call.operand("image").size()), workspace(call) {
    const Interpolation& how = sample.points.how;
    require(sample.points.images.type == kFloat32 && sample.result_type == kFloat32 &&
                how.rank == 2 && how.order == 1,
            "only a 2-D image of float32 can be filtered");
    require(how.sides[0] <= kTallest && how.sides[1] <= kWidest,
            "the image is too large for a texture; leave hardware_filter off");
  }

  void run(const ThreadPool& pool) const { sample.run(pool); }
  void run(CudaStream stream) const;
};

}  // namespace gpuops
