#pragma once

#include <cstdint>
#include <span>

#include "ops/resample/sampler.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/operand.h"
#include "runtime/workspace.h"

namespace gpuops {

inline constexpr Choice<Mode> kModes[] = {{"constant", Mode::kConstant},
                                          {"nearest", Mode::kNearest},
                                          {"wrap", Mode::kWrap},
                                          {"mirror", Mode::kMirror},
                                          {"reflect", Mode::kReflect}};

// The values of 2-D images at given coordinates.
//
// The coordinates are either two arrays, or one with both along the call's axis, so that it need
// not be split by a copy.
struct Sample {
  static constexpr int64_t kLongestSide = int64_t{1} << 28;

  Operand fill;
  Operand images;
  Operand ys;
  Operand xs;
  void* result;
  int64_t size;
  int64_t row_length;  // Of the result.
  int height = 0;
  int width = 0;
  bool is_linear;
  Mode mode;

  explicit Sample(const Call& call) : Sample(call, call.kept_extents(), coordinates(call)) {}

  // Calls `body(sampler)` with the Sampler for these dtypes.
  template <class Body>
  void with_sampler(Body body) const {
    with_width(images.type, [&]<class Bits>(Bits) {
      const Format<Bits> format(images.type);
      if (ys.type == kFloat64)
        return body(Sampler<Bits, double>{format, height, width, is_linear, mode});
      if constexpr (sizeof(Bits) < 8)
        body(Sampler<Bits, float>{format, height, width, is_linear, mode});
    });
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE const Bits* image_of(int64_t index) const {
    return images.elements<Bits>() +
           (images.indexer.is_constant() ? 0 : images.indexer.offset(index));
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  static std::span<const Buffer> coordinates(const Call& call) {
    const std::span<const Buffer> arrays = call.operands("coordinates");
    require(arrays.size() == 1 || arrays.size() == 2, "the coordinates must be one array or two");
    return arrays;
  }

  Sample(const Call& call, const Shape& extents, std::span<const Buffer> coordinates)
      : fill(call.operand("fill"), extents),
        images(call.operand("image"), extents),
        ys(coordinates.front(), extents),
        xs(coordinates.back(), extents),
        result(call.result("samples").data),
        size(product(extents)),
        row_length(extents.empty() ? 1 : extents.back()),
        is_linear(call.parameters().integer("order") == 1),
        mode(call.parameters().choice("mode", kModes)) {
    const ShapeView sides = call.operand("image").core;
    require(sides.size() == 2, "an image must have two dimensions");
    for (const int64_t side : sides) {
      require(side <= kLongestSide && (side > 0 || size == 0), "an image's side is out of range");
    }
    height = static_cast<int>(sides[0]);
    width = static_cast<int>(sides[1]);
    require(ys.type == xs.type &&
                (ys.type == kFloat64 || (ys.type == kFloat32 && images.type.bytes < 8)),
            "the coordinates must be float32 or float64, and as wide as the image");
    require(fill.type == images.type && call.result("samples").type == images.type &&
                call.result("samples").size() == size,
            "the result does not fit the image and the coordinates");
    if (coordinates.size() == 1) {
      const size_t axis = extents.size() + call.parameters().integers("axes")[0];
      require(coordinates[0].dims[axis] == 2, "there must be two coordinates");
      xs.data = static_cast<const char*>(xs.data) + coordinates[0].strides[axis] * xs.type.bytes;
    }
  }
};

// Sample, with float32 images filtered by a GPU's texture units.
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
    require(sample.images.type == kFloat32 && sample.is_linear, "only float32 can be filtered");
    require(sample.height <= kTallest && sample.width <= kWidest,
            "the image is too large for a texture; leave hardware_filter off");
  }

  void run(const ThreadPool& pool) const { sample.run(pool); }
  void run(CudaStream stream) const;
};

}  // namespace gpuops
