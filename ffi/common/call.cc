#include "common/call.h"

#include <utility>

#include "common/error.h"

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
          "`spans` must have an entry for each buffer and frame dimension");
  require(!operands_.empty() && !results_.empty(), "a call needs operands and results");
  frame_.assign(rank, kUnknown);
  for (auto* buffers : {&operands_, &results_}) {
    for (Buffer& buffer : *buffers) {
      align(buffer, spans.first(rank));
      spans = spans.subspan(rank);
    }
  }
  for (int64_t& extent : frame_) {
    if (extent == kUnknown) extent = 1;
  }
}

void Call::align(Buffer& buffer, ShapeView spans) {
  require(buffer.dims.size() >= spans.size(), "a buffer has fewer dimensions than the frame");
  buffer.tail = product(buffer.dims.subspan(spans.size()));
  buffer.strides.assign(spans.size(), 0);
  int64_t stride = buffer.tail;
  for (size_t axis = spans.size(); axis-- > 0;) {
    const int64_t extent = buffer.dims[axis];
    if (spans[axis] != 0) {
      require(frame_[axis] == kUnknown || frame_[axis] == extent,
              "the buffers disagree about the extent of a dimension");
      frame_[axis] = extent;
      buffer.strides[axis] = extent == 1 ? 0 : stride;
    }
    stride *= extent;
  }
}

}  // namespace gpuops
