#include "ops/order/slices.h"

namespace gpuops {
namespace {

Shape row_major_strides(ShapeView extents) {
  Shape strides(extents.size());
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    strides[axis] = product(extents.subspan(axis + 1));
  }
  return strides;
}

}  // namespace

Slices::Slices(const Call& call) : Slices(call, call.kept_extents(), call.reduced_extents()) {}

Slices::Slices(const Call& call, const Shape& kept, const Shape& reduced)
    : data(call.operand(0).data),
      codec(call.operand(0).type),
      count(product(kept)),
      length(product(reduced)),
      start(kept, call.operand(0).strides),
      flat_start(kept, row_major_strides(call.loop())),
      element(reduced, call.operand(0).strides) {}

}  // namespace gpuops
