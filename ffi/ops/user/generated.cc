#include "ops/user/generated.h"

#include <algorithm>
#include <cstddef>

#include "runtime/error.h"
#include "runtime/workspace.h"
#include "slices/padding.h"

namespace gpuops::user {
namespace {

// Aligned for any element.
struct alignas(16) Line {
  std::byte bytes[16];
};

}  // namespace

Generated::Generated(const Call& call)
    : call_(call),
      invocation_(call),
      lanes_(static_cast<int>(call.parameters().integer("lanes"))),
      reduces_(!call.results("workspace").empty()) {
  require(lanes_ > 0, "a pack needs a lane");
  for (const int64_t extent : call.loop()) axes_.push_back({extent});
  const auto axis_at = [&](int64_t from_end) -> Axis& {
    require(from_end < 0 && -from_end <= std::ssize(axes_), "an axis is out of range");
    return axes_.end()[from_end];
  };
  for (const int64_t axis : call.parameters().integers("axes")) axis_at(axis).is_reduced = true;
  const ShapeView uneven = call.parameters().integers("uneven_axes");
  if (uneven.empty()) return;
  const int64_t* valid = valid_extents(call);
  for (const int64_t axis : uneven) axis_at(axis).valid_extent = valid++;
}

void Generated::run_stages(const Share& share, const Run& run) const {
  Plan plan(axes_, invocation_.buffers, invocation_.values, lanes_);
  const int64_t slices = plan.loop.slices;
  if (slices == 0) return;

  const std::span<const Buffer> results = call_.results("results");
  const auto lines_for = [&](const Buffer& result, int64_t parts) {
    return ceil_div<int64_t>(parts * result.size() * result.type.bytes, sizeof(Line));
  };
  Workspace workspace(call_);
  int64_t part_bytes = 0;
  for (const Buffer& result : results) part_bytes += result.size() * result.type.bytes;
  // Each result's parts are rounded up to a line.
  const int64_t lines = workspace.capacity_for<Line>() - std::ssize(results);
  share(plan, lines * static_cast<int64_t>(sizeof(Line)) / std::max<int64_t>(part_bytes, 1));
  if (plan.parts == 1) return run(invocation_.entry, plan);

  std::vector<Buffer> buffers;
  std::vector<Shape> shapes;
  void** first_result = plan.loop.arguments.data + invocation_.buffers.size() - results.size();
  for (const Buffer& result : results) {
    void* parts = workspace.take<Line>(lines_for(result, plan.parts));
    first_result[buffers.size()] = parts;
    const Shape& dims = shapes.emplace_back(Shape{plan.parts, result.size()});
    buffers.push_back({parts, result.type, dims, {}, {result.size(), result.core_size()}});
  }
  for (const Buffer& result : results) {
    buffers.push_back({result.data, result.type, {}, {}, {0, result.core_size()}});
  }
  run(invocation_.entry, plan);

  const Axis axes[] = {{plan.parts, true}, {slices}};
  Plan combination(axes, buffers, {},
                   static_cast<int>(call_.parameters().integer("combine_lanes")));
  share(combination, 1);
  run(std::string(call_.parameters().text("combine_entry")), combination);
}

}  // namespace gpuops::user
