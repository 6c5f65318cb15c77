#include "ops/outliers/listing.h"

#include "runtime/error.h"

namespace gpuops {

Listing::Listing(const Call& call)
    : panels(product(call.kept_extents())),
      panel_length(product(call.reduced_extents())),
      capacity(call.results("indices").empty() ? 0 : call.results("indices")[0].core_size()),
      counts(call.result("count"), panel_length),
      panel_divisor_(panel_length) {
  const size_t rank = call.parameters().integers("axes").size();
  require(rank <= call.loop().size(), "there are more axes than dimensions");
  const ShapeView extents =
      call.parameters().flag("flat") ? ShapeView(&panel_length, 1) : call.loop().last(rank);
  require(!extents.empty() && extents.size() <= kMostDimensions, "x must have 1 to 32 dimensions");
  require(call.results("indices").size() == extents.size(), "each dimension needs its indices");

  const auto check_length = [&](const Buffer& list) {
    require(list.size() == panels * capacity, "the lists must have one length");
  };
  const bool with_values = !call.results("values").empty();
  for (const Buffer& list : call.results("indices")) {
    check_length(list);
    const int64_t extent = extents[dimension_count_];
    dimensions_[dimension_count_++] = {IndexArray(list, extent), Divisor(extent),
                                       with_values ? extent : 0};
  }
  if (with_values) {
    const Buffer& values = call.result("values");
    check_length(values);
    require(values.type == call.operand("x").type, "the values must have x's dtype");
    values_ = values.data;
  }
}

}  // namespace gpuops
