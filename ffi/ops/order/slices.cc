#include "ops/order/slices.h"

#include "runtime/error.h"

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
    : data(call.operand("x").data),
      codec(call.operand("x").type),
      count(product(kept)),
      length(product(reduced)),
      start(kept, call.operand("x").strides),
      flat_start(kept, row_major_strides(call.loop())),
      element(reduced, call.operand("x").strides) {}

uint8_t* mask_of(const Call& call) {
  require(call.result("mask").size() == product(call.loop()), "the mask must have the loop shape");
  return static_cast<uint8_t*>(call.result("mask").data);
}

}  // namespace gpuops
