#include "slices/slices.h"

#include "runtime/error.h"

namespace gpuops {

SlicedOperand::SlicedOperand(const Call& call, std::string_view name) {
  for (const Buffer& buffer : call.operands(name)) {
    exists = true;
    type = buffer.type;
    data = buffer.data;
    start = Indexer(call.kept_extents(), buffer.strides);
    element = Indexer(call.reduced_extents(), buffer.strides);
  }
}

Slices::Slices(const Call& call, const KeyCodec& codec, bool is_weighted, bool is_shard)
    : codec(codec),
      count(product(call.kept_extents())),
      length(product(call.reduced_extents())),
      x(call, "x"),
      where(call, "where"),
      weights(is_weighted ? SlicedOperand(call, "weights") : SlicedOperand()),
      flat_start(call.kept_extents(), dense_strides(call.loop())),
      padding(is_shard ? Padding(call) : Padding()) {
  require(!where.exists || where.type.bytes == 1, "where must be bool");
}

}  // namespace gpuops
