#include "runtime/call.h"

#include <algorithm>
#include <utility>

#include "runtime/error.h"

namespace gpuops {
namespace {

constexpr int64_t kUnknown = -1;

}  // namespace

Call::Call(std::vector<Buffer> operands, std::vector<Buffer> results, const Attributes& attributes)
    : operands_(std::move(operands)), results_(std::move(results)), attributes_(attributes) {
  // Shapes alone cannot tell a broadcast dimension, which holds grid cells when XLA partitions.
  ShapeView spans = attributes.integers("spans");
  const auto rank = static_cast<size_t>(attributes.integer("rank"));
  require(spans.size() == rank * (operands_.size() + results_.size()),
          "`spans` must have an entry for each buffer and loop dimension");
  require(!operands_.empty() && !results_.empty(), "a call needs operands and results");
  if (attributes.contains("places")) restore_order(attributes.integers("places"));
  loop_.assign(rank, kUnknown);
  for (auto* buffers : {&operands_, &results_}) {
    for (Buffer& buffer : *buffers) {
      align(buffer, spans.first(rank));
      spans = spans.subspan(rank);
    }
  }
  for (int64_t& extent : loop_) {
    if (extent == kUnknown) extent = 1;
  }
}

Shape Call::extents_where(bool reduced) const {
  const ShapeView axes = attributes_.integers("axes");
  Shape extents = loop_;
  const auto rank = static_cast<int64_t>(extents.size());
  for (int64_t axis = 0; axis < rank; ++axis) {
    if ((std::ranges::count(axes, axis - rank) != 0) != reduced) extents[axis] = 1;
  }
  return extents;
}

// To keep XLA from splitting some dimensions, Grid.call moves them behind the others, while the
// buffers' layouts leave the memory as it was. `places` says where each dimension went.
void Call::restore_order(ShapeView places) {
  restored_dims_.reserve(operands_.size() + results_.size());
  for (auto* buffers : {&operands_, &results_}) {
    for (Buffer& buffer : *buffers) {
      const Shape moved(buffer.dims.begin(), buffer.dims.end());
      Shape& dims = restored_dims_.emplace_back(moved);
      for (size_t axis = 0; axis < places.size(); ++axis) dims.at(axis) = moved.at(places[axis]);
      buffer.dims = dims;
    }
  }
}

void Call::align(Buffer& buffer, ShapeView spans) {
  require(buffer.dims.size() >= spans.size(), "a buffer has fewer dimensions than the loop shape");
  buffer.core_size = product(buffer.dims.subspan(spans.size()));
  buffer.strides.assign(spans.size(), 0);
  int64_t stride = buffer.core_size;
  for (size_t axis = spans.size(); axis-- > 0;) {
    const int64_t extent = buffer.dims[axis];
    if (spans[axis] != 0) {
      require(loop_[axis] == kUnknown || loop_[axis] == extent,
              "the buffers disagree about the extent of a dimension");
      loop_[axis] = extent;
      buffer.strides[axis] = extent == 1 ? 0 : stride;
    }
    stride *= extent;
  }
}

}  // namespace gpuops
