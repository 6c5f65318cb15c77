#include "runtime/shard.h"

#include "runtime/error.h"

namespace gpuops {

Shard::Shard(const Call& call) {
  if (!call.attributes().contains("grid")) return;
  const ShapeView loop = call.loop();
  const ShapeView extents = whole(call);
  const ShapeView grid = call.attributes().integers("grid");
  const Buffer& cells = call.operands().back();
  require(grid.size() == loop.size() && extents.size() == loop.size() && cells.size() > 0 &&
              cells.type.bytes == 4 && cells.core_size == static_cast<int64_t>(loop.size()),
          "the grid does not fit the loop shape");
  first_cell_ = static_cast<const uint32_t*>(cells.data);
  for (size_t axis = 0; axis < loop.size(); ++axis) {
    if (loop[axis] == extents[axis]) continue;
    require(cut_count_ < kMostCuts, "more than 10 dimensions are sharded");
    cuts_[cut_count_++] = {Divisor(loop[axis]), Divisor(product(loop.subspan(axis + 1))),
                           extents[axis], static_cast<uint32_t>(cells.dims[axis]),
                           static_cast<int>(axis)};
    uneven_ |= ceil_div(grid[axis], cells.dims[axis]) * loop[axis] != extents[axis];
  }
}

ShapeView Shard::whole(const Call& call) {
  return call.attributes().contains("grid") ? call.attributes().integers("whole") : call.loop();
}

}  // namespace gpuops
