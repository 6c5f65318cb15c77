#include "ops/resample/points.h"

#include <algorithm>
#include <span>

#include "runtime/error.h"

namespace gpuops {
namespace {

size_t coordinate_axis(const Call& call) {
  const int64_t axis = call.parameters().integer("coordinate_axis");
  require(axis < 0 && axis >= -std::ssize(call.loop()), "the coordinates' axis is out of range");
  return call.loop().size() + axis;
}

Operand coordinate(const Call& call, const Shape& extents, int64_t axis) {
  const std::span<const Buffer> arrays = call.operands("coordinates");
  const int64_t rank = std::ssize(call.parameters().integers("derivatives"));
  const int64_t stacked = call.loop()[coordinate_axis(call)];
  require(rank >= 1 && rank <= kMostImageAxes && std::ssize(arrays) * stacked == rank,
          "there must be a coordinate for each of the image's axes");
  axis = std::min(axis, rank - 1);
  const Buffer& array = arrays[stacked == 1 ? axis : 0];
  Operand own(array, extents);
  own.data = own.elements<char>() + axis * array.strides[coordinate_axis(call)] * array.type.bytes;
  return own;
}

}  // namespace

Shape Points::extents(const Call& call) {
  Shape extents(call.loop().begin(), call.loop().end());
  extents[coordinate_axis(call)] = 1;
  return extents;
}

Points::Points(const Call& call, const Buffer& image) : Points(call, image, extents(call)) {}

Points::Points(const Call& call, const Buffer& image, const Shape& extents)
    : coordinates{coordinate(call, extents, 0), coordinate(call, extents, 1),
                  coordinate(call, extents, 2)},
      images(image, extents),
      count(product(extents)),
      row_length(extents.back()) {
  const ShapeView derivatives = call.parameters().integers("derivatives");
  how.rank = static_cast<int>(derivatives.size());
  how.order = static_cast<int>(call.parameters().integer("order"));
  how.margin = static_cast<int>(call.parameters().integer("margin"));
  how.mode = call.parameters().choice("mode", kModes);
  how.is_cropped = call.parameters().flag("is_cropped");
  require(!how.is_cropped || (how.mode == Mode::kConstant && how.order == 3 && how.margin == 0),
          "only a cubic spline with no margin can be cropped, in the constant mode");
  require(how.order == 0 || how.order == 1 || how.order == 3, "the order must be 0, 1 or 3");
  require(image.core.size() == kMostImageAxes, "an image must be given three dimensions");
  for (const Buffer& starts : call.operands("starts")) {
    require(
        starts.size() == how.rank && std::ssize(call.parameters().integers("sides")) == how.rank,
        "a part needs a start and the whole side of each axis");
    how.part.starts = static_cast<const int32_t*>(starts.data);
  }
  for (int axis = 0; axis < how.rank; ++axis) {
    const int64_t own = image.core[kMostImageAxes - how.rank + axis];
    const int64_t side = how.part.is_whole() ? own : call.parameters().integers("sides")[axis];
    how.part.sides[axis] = static_cast<int>(own);
    require(side - int64_t{2} * how.margin <= kLongestSide && (side > 0 || count == 0),
            "an image's side is out of range");
    require(derivatives[axis] >= 0, "a derivative's order is negative");
    how.sides[axis] = static_cast<int>(side);
    how.derivatives[axis] = static_cast<int>(derivatives[axis]);
  }
}

bool Points::need_double() const {
  const auto is_double = [](const Operand& each) { return each.type == kFloat64; };
  return (images.type.bytes >= 4 && images.type != kFloat32) ||
         std::ranges::any_of(coordinates, is_double);
}

}  // namespace gpuops
