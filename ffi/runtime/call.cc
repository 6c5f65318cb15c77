#include "runtime/call.h"

#include <algorithm>
#include <utility>

#include "runtime/error.h"

namespace gpuops {

std::span<const Buffer> Call::Buffers::named(std::string_view name) const {
  const ShapeView range = ranges.integers(name);
  require(
      range.size() == 2 && range[0] >= 0 && range[1] >= 0 && range[1] <= std::ssize(all) - range[0],
      "a name stands for buffers that the call does not have");
  return std::span(all).subspan(range[0], range[1]);
}

const Buffer& Call::Buffers::only(std::string_view name) const {
  const std::span<const Buffer> buffers = named(name);
  if (buffers.size() != 1) throw std::invalid_argument(std::string(name) + " must be one buffer");
  return buffers[0];
}

Call::Call(Buffers operands, Buffers results, int64_t loop_rank, const Attributes& parameters)
    : operands_(std::move(operands)),
      results_(std::move(results)),
      parameters_(parameters),
      loop_(loop_rank, 1) {
  for (Buffer& buffer : operands_.all) align(buffer);
  for (Buffer& buffer : results_.all) align(buffer);
}

Shape Call::extents_where(bool reduced) const {
  const ShapeView axes = parameters_.integers("axes");
  Shape extents = loop_;
  const int64_t rank = std::ssize(extents);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if ((std::ranges::count(axes, axis - rank) != 0) != reduced) extents[axis] = 1;
  }
  return extents;
}

void Call::align(Buffer& buffer) {
  require(buffer.dims.size() >= loop_.size(), "a buffer lacks a loop dimension");
  buffer.core = buffer.dims.subspan(loop_.size());
  buffer.strides.assign(loop_.size(), 0);
  int64_t stride = buffer.core_size();
  for (size_t axis = loop_.size(); axis-- > 0;) {
    const int64_t extent = buffer.dims[axis];
    if (extent == 1) continue;
    require(loop_[axis] == 1 || loop_[axis] == extent,
            "the buffers disagree about the extent of a dimension");
    loop_[axis] = extent;
    buffer.strides[axis] = stride;
    stride *= extent;
  }
}

}  // namespace gpuops
