#pragma once

#include <cstdint>

#include "ops/resample/sampler.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/operand.h"
#include "runtime/workspace.h"

namespace gpuops {

// The values of 2-D images at given coordinates.
//
// The operands are the fill value, the images, and the coordinates. Those are either one array with
// both along the call's axis, so that it need not be split by a copy, or two.
struct Sample {
  static constexpr const char* kName = "map_coordinates";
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

  explicit Sample(const Call& call) : Sample(call, call.kept_extents()) {}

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
  Sample(const Call& call, const Shape& extents)
      : fill(call.operand(0), extents),
        images(call.operand(1), extents),
        ys(call.operand(2), extents),
        xs(call.operands().back(), extents),
        result(call.result(0).data),
        size(product(extents)),
        row_length(extents.empty() ? 1 : extents.back()),
        is_linear(call.attributes().integer("order") == 1),
        mode(static_cast<Mode>(call.attributes().integer("mode"))) {
    const ShapeView dims = call.operand(1).dims;
    require(dims.size() == extents.size() + 2, "an image must have two dimensions");
    for (const int64_t side : dims.last(2)) {
      require(side <= kLongestSide && (side > 0 || size == 0), "an image's side is out of range");
    }
    height = static_cast<int>(dims[dims.size() - 2]);
    width = static_cast<int>(dims.back());
    require(ys.type == xs.type &&
                (ys.type == kFloat64 || (ys.type == kFloat32 && images.type.bytes < 8)),
            "the coordinates must be float32 or float64, and as wide as the image");
    require(fill.type == images.type && call.result(0).type == images.type &&
                call.result(0).size() == size,
            "the result does not fit the image and the coordinates");
    if (call.operands().size() == 3) {
      const size_t axis = extents.size() + call.attributes().integers("axes")[0];
      require(call.operand(2).dims[axis] == 2, "there must be two coordinates");
      xs.data = static_cast<const char*>(xs.data) + call.operand(2).strides[axis] * xs.type.bytes;
    }
  }
};

// Sample, with float32 images filtered by a GPU's texture units.
struct SampleTexture {
  static constexpr const char* kName = "map_coordinates_texture";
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
      : sample(call), pixel_count(call.operand(1).size()), workspace(call.results().back()) {
    require(sample.images.type == kFloat32 && sample.is_linear, "only float32 can be filtered");
    require(sample.height <= kTallest && sample.width <= kWidest,
            "the image is too large for a texture; leave hardware_filter off");
  }

  void run(const ThreadPool& pool) const { sample.run(pool); }
  void run(CudaStream stream) const;
};

}  // namespace gpuops
