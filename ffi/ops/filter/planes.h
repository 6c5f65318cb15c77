// A filter sees its array as a stack of planes, in which the window moves.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "numeric/divisor.h"
#include "numeric/number.h"
#include "numeric/portable.h"
#include "runtime/call.h"
#include "slices/boundary.h"
#include "slices/operand.h"

namespace gpuops {

// One of a plane's two axes. If devices share it, each has a *halo*: the elements that precede its
// part and then those that follow it, as if the axis were a ring (_sharding/halo.py).
struct WindowAxis {
  int64_t length = 1;  // On this device, with any padding.
  int64_t whole_length = 1;
  int64_t stride = 0;
  int size = 1;  // Of the window.
  int halo = 0;  // On each side.
  // Where this device's part starts, if there is a halo.
  const int64_t* start_pointer = nullptr;

  // The window reaches this far from its output.
  GPUOPS_HOST_DEVICE int before() const { return size / 2; }
  GPUOPS_HOST_DEVICE int after() const { return (size - 1) / 2; }

  GPUOPS_HOST_DEVICE int64_t halo_length() const { return int64_t{2} * halo; }
  GPUOPS_HOST_DEVICE int64_t start() const { return halo == 0 ? 0 : *start_pointer; }
  GPUOPS_HOST_DEVICE int64_t valid_length() const {
    return halo == 0 ? length : std::min(length, whole_length - *start_pointer);
  }
  // Whether the device's own part has all the elements from `first` to `last`.
  GPUOPS_HOST_DEVICE bool holds(int64_t first, int64_t last) const {
    return first >= 0 && last < valid_length();
  }

  // Maps any index to one of the device's own, to `length` plus one in the halo, or to kBeyond.
  // Folding never moves an index away from its output, so the halo has whatever a window needs.
  GPUOPS_HOST_DEVICE int64_t locate(int64_t index, Mode mode) const {
    if (halo == 0) return fold(index, length, mode);
    if (mode != Mode::kWrap) {
      const int64_t folded = fold(start() + index, whole_length, mode);
      if (folded == kBeyond) return kBeyond;
      index = folded - start();
    }
    const int64_t valid = std::max<int64_t>(valid_length(), 0);
    if (index >= 0 && index < valid) return index;
    const int64_t distance =
        fold(index < 0 ? -1 - index : index - valid, whole_length, Mode::kWrap);
    const int64_t step = std::min<int64_t>(distance, halo - 1);
    return length + halo + (index < 0 ? -1 - step : step);
  }
};

struct Place {
  int64_t plane;
  int64_t row;
  int64_t column;
};

// The array's dimensions are merged into (outer, rows, middle, columns, inner).
struct Planes {
  static constexpr int kLargestWindow = 1 << 15;

  WindowAxis rows;
  WindowAxis columns;
  int64_t count = 0;
  Mode mode;

  explicit Planes(const Call& call);

  GPUOPS_HOST_DEVICE int area() const { return rows.size * columns.size; }
  GPUOPS_HOST_DEVICE int64_t elements() const { return count * rows.length * columns.length; }

  // In an array whose planes have this height and width.
  GPUOPS_HOST_DEVICE int64_t offset(Place place, int64_t height, int64_t width) const {
    const int64_t outer_and_middle = inner_.quotient(place.plane);
    const int64_t outer = middle_.quotient(outer_and_middle);
    const int64_t line =
        (outer * height + place.row) * middle_.value() + outer_and_middle - outer * middle_.value();
    return (line * width + place.column - outer_and_middle) * inner_.value() + place.plane;
  }

  GPUOPS_HOST_DEVICE int64_t offset(Place place) const {
    return offset(place, rows.length, columns.length);
  }

  GPUOPS_HOST_DEVICE Place place_of(int64_t offset) const {
    const int64_t inner = inner_.peel(offset);
    const int64_t column = width_.peel(offset);
    const int64_t middle = middle_.peel(offset);
    if (count == inner_.value() * middle_.value()) {
      return {middle * inner_.value() + inner, offset, column};
    }
    const int64_t row = height_.peel(offset);
    return {(offset * middle_.value() + middle) * inner_.value() + inner, row, column};
  }

 private:
  Divisor height_;
  Divisor middle_;
  Divisor width_;
  Divisor inner_;
};

// A device's part of an array, with its halos. That of the columns spans the rows' halo too.
struct Extended {
  const void* own = nullptr;
  const void* row_halo = nullptr;
  const void* column_halo = nullptr;
  DType type{};

  Extended() = default;
  // It has the halos at `position` in the call's lists of them.
  Extended(const Call& call, const Planes& planes, const Buffer& buffer, size_t position);

  // The bits of an element, or none for the fill value.
  GPUOPS_HOST_DEVICE std::optional<uint64_t> find(const Planes& planes, Place place,
                                                  Mode mode) const {
    place.row = planes.rows.locate(place.row, mode);
    place.column = planes.columns.locate(place.column, mode);
    if (place.row == kBeyond || place.column == kBeyond) return std::nullopt;
    const void* data = own;
    int64_t height = planes.rows.length;
    int64_t width = planes.columns.length;
    if (place.column >= width) {
      data = column_halo;
      place.column -= width;
      height += planes.rows.halo_length();
      width = planes.columns.halo_length();
    } else if (place.row >= height) {
      data = row_halo;
      place.row -= height;
      height = planes.rows.halo_length();
    }
    return Number::at(data, type, planes.offset(place, height, width)).bits;
  }
};

// The array that a filter reads, and all that lies beyond its edges.
struct FilterInput {
  Planes planes;
  Extended array;
  Operand fill;

  explicit FilterInput(const Call& call);

  template <class Bits>
  GPUOPS_HOST_DEVICE const Bits* own() const {
    return static_cast<const Bits*>(array.own);
  }

  GPUOPS_OUTLINED uint64_t bits_anywhere(Place place) const {
    if (const auto found = array.find(planes, place, planes.mode)) return *found;
    place.row = fold(place.row, planes.rows.length, Mode::kNearest);
    place.column = fold(place.column, planes.columns.length, Mode::kNearest);
    return Number::at(fill.data, fill.type, fill.indexer.offset(planes.offset(place))).bits;
  }
};

}  // namespace gpuops
