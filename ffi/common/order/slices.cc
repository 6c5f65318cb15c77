#include "common/order/slices.h"

#include <algorithm>

namespace gpuops {
namespace {

Shape extents_where(const Call& call, bool reduced) {
  const ShapeView axes = call.attributes().integers("axes");
  Shape extents(call.frame().begin(), call.frame().end());
  const auto rank = static_cast<int64_t>(extents.size());
  for (int64_t axis = 0; axis < rank; ++axis) {
    if ((std::ranges::count(axes, axis - rank) != 0) != reduced) extents[axis] = 1;
  }
  return extents;
}

Shape row_major_strides(ShapeView extents) {
  Shape strides(extents.size());
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    strides[axis] = product(extents.subspan(axis + 1));
  }
  return strides;
}

}  // namespace

Shape kept_extents(const Call& call) { return extents_where(call, false); }
Shape reduced_extents(const Call& call) { return extents_where(call, true); }

Slices::Slices(const Call& call) : Slices(call, kept_extents(call), reduced_extents(call)) {}

Slices::Slices(const Call& call, const Shape& kept, const Shape& reduced)
    : data(call.operand(0).data),
      scale(call.operand(0).type),
      count(product(kept)),
      length(product(reduced)),
      start(kept, call.operand(0).strides),
      frame_start(kept, row_major_strides(call.frame())),
      element(reduced, call.operand(0).strides) {}

}  // namespace gpuops
