#include "ops/filter/volumes.h"

#include <string>
#include <utility>

#include "runtime/error.h"

namespace gpuops {
namespace {

// The i-th of the call's.
WindowAxis window_axis(const Call& call, size_t i) {
  const auto parameter = [&](const char* name, int64_t least, int64_t most) {
    const ShapeView all = call.parameters().integers(name);
    require(i < all.size() && all[i] >= least && all[i] <= most, "the window is out of range");
    return all[i];
  };
  WindowAxis axis;
  axis.length = call.loop().end()[parameter("axes", -std::ssize(call.loop()), -1)];
  axis.whole_length = axis.length;
  axis.size = static_cast<int>(parameter("sizes", 1, kLargestWindow));
  axis.before = static_cast<int>(parameter("befores", 0, axis.size - 1));
  axis.after = axis.size - 1 - axis.before;
  axis.mode = kModes[parameter("modes", 0, std::ssize(kModes) - 1)].value;
  if (call.operands("starts").empty() || parameter("split_lengths", 0, INT64_MAX) == 0) return axis;
  require(i < static_cast<size_t>(call.operand("starts").size()), "each axis must have a start");
  axis.whole_length = parameter("split_lengths", 1, INT64_MAX);
  axis.halo_before = static_cast<int>(parameter("halos_before", 0, kLargestWindow));
  axis.halo_after = static_cast<int>(parameter("halos_after", 0, kLargestWindow));
  axis.start_pointer = static_cast<const int64_t*>(call.operand("starts").data) + i;
  return axis;
}

Footprint footprint_of(const Call& call, const WindowAxis (&axes)[kWindowAxes]) {
  require(int64_t{axes[0].size} * axes[1].size * axes[2].size <= kLargestWindow,
          "the window is too large");
  Footprint footprint{{axes[0].size, axes[1].size, axes[2].size}};
  footprint.taps = footprint.cells();
  const std::string_view digits = call.parameters().text("footprint");
  if (digits.empty()) return footprint;
  footprint.taps = static_cast<int>(std::ranges::count(digits, '1'));
  footprint.digits = digits.data();
  footprint.flags = static_cast<const uint8_t*>(call.operand("flags").data);
  require(footprint.taps > 0 && std::ssize(digits) == footprint.cells() &&
              call.operand("flags").size() == footprint.cells(),
          "the footprint does not fit the window");
  return footprint;
}

}  // namespace

Volumes::Volumes(const Call& call) {
  const ShapeView loop = call.loop();
  const ShapeView given = call.parameters().integers("axes");
  require(!given.empty() && given.size() <= kWindowAxes &&
              std::ranges::adjacent_find(given, std::greater_equal()) == given.end(),
          "a window must have one to three axes, in rising order");
  int64_t gaps[kWindowAxes] = {1, 1, 1};
  const size_t first = kWindowAxes - given.size();
  for (size_t i = 0; i < given.size(); ++i) axes[first + i] = window_axis(call, i);
  for (size_t i = 0; i < given.size(); ++i) {
    const int64_t next = i + 1 < given.size() ? given[i + 1] : 0;
    gaps[first + i] = product(loop.last(-1 - given[i]).first(next - given[i] - 1));
  }
  count = product(loop.first(loop.size() + given[0]));
  // A line makes a plane with the dimensions after it, or else with those before it.
  if (given.size() == 1 && gaps[2] == 1) {
    axes[1].length = axes[1].whole_length = std::exchange(count, 1);
  } else if (given.size() == 1) {
    std::swap(axes[1], axes[2]);
    axes[2].length = axes[2].whole_length = std::exchange(gaps[2], 1);
  }
  int64_t stride = 1;
  for (int i = kWindowAxes - 1; i >= 0; --i) {
    axes[i].stride = stride * gaps[i];
    stride = axes[i].stride * axes[i].length;
    count *= gaps[i];
    has_gaps_ |= gaps[i] > 1;
    lengths_[i] = Divisor(axes[i].length), gaps_[i] = Divisor(gaps[i]);
  }
  footprint = footprint_of(call, axes);
}

Extended::Extended(const Call& call, const Volumes& volumes, const Buffer& buffer, size_t position)
    : own(buffer.data), type(buffer.type) {
  require(buffer.size() == volumes.elements(), "a filter's arrays must have one shape");
  Indices lengths = volumes.lengths();
  for (int i = 0, found = 0; i < kWindowAxes; ++i) {
    const WindowAxis& axis = volumes.axes[i];
    if (!axis.is_split()) continue;
    const std::span<const Buffer> given = call.operands("halos_" + std::to_string(found++));
    lengths[i] = axis.halo_length();
    require(position < given.size() && given[position].type == type &&
                given[position].size() == volumes.count * product(lengths),
            "a halo does not fit its array");
    halos[i] = given[position].data;
    lengths[i] += axis.length;
  }
}

FilterInput::FilterInput(const Call& call)
    : volumes(call),
      array(call, volumes, call.operand("input"), 0),
      fill(call.operand("fill"), call.loop()) {
  require(fill.type == array.type, "the fill value must have the input's dtype");
}

}  // namespace gpuops
