#include "slices/padding.h"

#include "runtime/error.h"

namespace gpuops {

const int64_t* valid_extents(const Call& call) {
  const Buffer& valid = call.operand("valid_extents");
  const ShapeView uneven = call.parameters().integers("uneven_axes");
  require(valid.type.bytes == 8 && valid.size() == std::ssize(uneven),
          "each uneven axis needs its valid extent");
  return static_cast<const int64_t*>(valid.data);
}

Padding::Padding(const Call& call) {
  const ShapeView uneven = call.parameters().integers("uneven_axes");
  if (uneven.empty()) return;
  require(uneven.size() <= kMostAxes, "more than 10 dimensions are sharded unevenly");
  valid_extents_ = valid_extents(call);
  for (const int64_t axis : uneven) {
    require(axis < 0 && -axis <= std::ssize(call.loop()), "an uneven axis is out of range");
    const ShapeView from_axis = call.loop().last(-axis);
    axes_[axis_count_++] = {Divisor(from_axis[0]), Divisor(product(from_axis.subspan(1)))};
  }
}

}  // namespace gpuops
