#include "ops/filter/planes.h"

#include "runtime/error.h"

namespace gpuops {

Planes::Planes(const Call& call) : mode(call.parameters().choice("mode", kModes)) {
  const ShapeView loop = call.loop();
  const ShapeView axes = call.parameters().integers("axes");
  const ShapeView sizes = call.parameters().integers("sizes");
  const ShapeView split_lengths = call.parameters().integers("split_lengths");
  require((axes.size() == 1 || (axes.size() == 2 && axes[0] < axes[1])) &&
              axes.front() >= -std::ssize(loop) && axes.back() < 0 && sizes.size() == axes.size() &&
              split_lengths.size() == axes.size(),
          "a window must have one axis, or two in rising order");
  const auto between = [&](size_t first, size_t end) {
    return product(loop.subspan(first, end - first));
  };
  const auto window_axis = [&](size_t i) {
    require(sizes[i] > 0 && sizes[i] <= kLargestWindow, "the window's size is out of range");
    WindowAxis axis;
    axis.length = axis.whole_length = loop[loop.size() + axes[i]];
    axis.size = static_cast<int>(sizes[i]);
    if (split_lengths[i] == 0) return axis;
    const Buffer& starts = call.operand("starts");
    require(starts.size() == std::ssize(axes), "each axis must have a start");
    axis.whole_length = split_lengths[i];
    axis.halo = static_cast<int>(std::min<int64_t>(axis.before(), axis.whole_length));
    axis.start_pointer = static_cast<const int64_t*>(starts.data) + i;
    return axis;
  };

  const size_t first = loop.size() + axes.front();
  const size_t last = loop.size() + axes.back();
  const int64_t leading = between(0, first);
  const int64_t trailing = between(last + 1, loop.size());
  if (axes.size() == 2) {
    const int64_t middle = between(first + 1, last);
    rows = window_axis(0);
    columns = window_axis(1);
    middle_ = Divisor(middle);
    inner_ = Divisor(trailing);
    count = leading * middle * trailing;
  } else if (trailing == 1) {
    rows.length = rows.whole_length = leading;
    columns = window_axis(0);
    count = 1;
  } else {
    rows = window_axis(0);
    columns.length = columns.whole_length = trailing;
    count = leading;
  }
  require(area() <= kLargestWindow, "the window is too large");
  height_ = Divisor(rows.length);
  width_ = Divisor(columns.length);
  columns.stride = inner_.value();
  rows.stride = middle_.value() * columns.length * columns.stride;
}

Extended::Extended(const Call& call, const Planes& planes, const Buffer& buffer, size_t position)
    : own(buffer.data), type(buffer.type) {
  require(buffer.size() == planes.elements(), "a filter's arrays must have one shape");
  const auto halo = [&](const char* name, int64_t height, int64_t width) {
    const std::span<const Buffer> halos = call.operands(name);
    require(position < halos.size() && halos[position].type == type &&
                halos[position].size() == planes.count * height * width,
            "a halo does not fit its array");
    return halos[position].data;
  };
  const int64_t halo_rows = planes.rows.halo_length();
  const int64_t halo_columns = planes.columns.halo_length();
  if (halo_rows != 0) row_halo = halo("first_halos", halo_rows, planes.columns.length);
  if (halo_columns != 0) {
    column_halo = halo(halo_rows == 0 ? "first_halos" : "second_halos",
                       planes.rows.length + halo_rows, halo_columns);
  }
}

FilterInput::FilterInput(const Call& call)
    : planes(call),
      array(call, planes, call.operand("input"), 0),
      fill(call.operand("fill"), call.loop()) {
  require(fill.type == array.type, "the fill value must have the input's dtype");
}

}  // namespace gpuops
