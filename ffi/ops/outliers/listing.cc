#include "ops/outliers/listing.h"

#include "runtime/error.h"

namespace gpuops {

Listing::Listing(const Call& call) : shard(call) {
  const Attributes& attributes = call.attributes();
  const size_t own_rank = attributes.integers("axes").size();
  require(own_rank <= call.loop().size(), "there are more axes than dimensions");
  const size_t mapped_rank = call.loop().size() - own_rank;
  segments = product(call.loop().first(mapped_rank));
  segment_length = product(call.loop().last(own_rank));

  const ShapeView whole = Shard::whole(call).last(own_rank);
  const int64_t whole_size = product(whole);
  is_part_ = mapped_rank > 0 || attributes.contains("grid");
  whole_segment_ = Divisor(whole_size);
  counts = IndexArray(call.result(0), whole_size);
  if (segments == 0) return;
  cells = call.result(0).size() / segments;
  capacity = call.result(1).size() / segments;

  // Shards' lists are merged by sorting, which must put their unused slots last.
  const bool with_values = attributes.integer("with_values") != 0;
  const bool pads_with_extent = with_values || attributes.contains("grid");
  const ShapeView extents = attributes.integer("flat") != 0 ? ShapeView(&whole_size, 1) : whole;
  require(!extents.empty() && extents.size() <= kMostDimensions, "x must have 1 to 32 dimensions");
  const auto list = [&](size_t index) -> const Buffer& {
    require(call.result(index).size() == segments * capacity, "the lists must have one length");
    return call.result(index);
  };
  for (const int64_t extent : extents) {
    const IndexArray indices(list(1 + dimension_count_), extent);
    dimensions_[dimension_count_++] = {indices, Divisor(extent), pads_with_extent ? extent : 0};
  }
  if (with_values) {
    const Buffer& values = list(1 + dimension_count_);
    require(values.type.bytes == call.operand(0).type.bytes, "the values must have x's dtype");
    values_ = values.data;
  }
}

}  // namespace gpuops
