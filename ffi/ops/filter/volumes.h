// A filter sees its array as a stack of volumes, in which the window moves. A window along fewer
// axes has volumes of one layer.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

#include "numeric/divisor.h"
#include "numeric/number.h"
#include "numeric/portable.h"
#include "ops/filter/footprint.h"
#include "runtime/call.h"
#include "slices/boundary.h"
#include "slices/operand.h"

namespace gpuops {

// One of a volume's axes. If devices share it, each has a *halo*: the elements that precede its
// part and then those that follow it, as if the axis were a ring (_sharding/halo.py).
struct WindowAxis {
  int64_t length = 1;  // On this device, with any padding.
  int64_t whole_length = 1;
  int64_t stride = 0;
  // The window's length, and how far it reaches from its output.
  int size = 1;
  int before = 0, after = 0;
  int halo_before = 0, halo_after = 0;
  Mode mode = Mode::kConstant;
  // Where this device's part starts, if there is a halo.
  const int64_t* start_pointer = nullptr;

  GPUOPS_HOST_DEVICE int reach() const { return std::max(before, after); }
  GPUOPS_HOST_DEVICE bool is_split() const { return start_pointer != nullptr; }
  GPUOPS_HOST_DEVICE int halo_length() const { return halo_before + halo_after; }
  GPUOPS_HOST_DEVICE int64_t start() const { return is_split() ? *start_pointer : 0; }
  GPUOPS_HOST_DEVICE int64_t valid_length() const {
    return is_split() ? std::min(length, whole_length - *start_pointer) : length;
  }
  // Whether the device's own part has all the elements from `first` to `last`.
  GPUOPS_HOST_DEVICE bool holds(int64_t first, int64_t last) const {
    return first >= 0 && last < valid_length();
  }

  // Maps any index to one of the device's own, to `length` plus one in the halo, or to kBeyond. The
  // halo has whatever a window needs, and other indices give any of those.
  GPUOPS_HOST_DEVICE int64_t locate(int64_t index, Mode beyond) const {
    if (!is_split()) return fold(index, length, beyond);
    if (beyond != Mode::kWrap) {
      const int64_t folded = fold(start() + index, whole_length, beyond);
      if (folded == kBeyond) return kBeyond;
      index = folded - start();
    }
    const int64_t valid = std::max<int64_t>(valid_length(), 0);
    if (index >= 0 && index < valid) return index;
    const int64_t distance =
        fold(index < 0 ? -1 - index : index - valid, whole_length, Mode::kWrap);
    if (distance >= (index < 0 ? halo_before : halo_after)) return kBeyond;
    return length + halo_before + (index < 0 ? -1 - distance : distance);
  }
};

// A layer, a row and a column.
using Indices = std::array<int64_t, kWindowAxes>;

struct Place {
  int64_t volume;
  Indices at;

  // For an axis that is not a constant, which would put `at` in memory.
  GPUOPS_HOST_DEVICE int64_t along(int axis) const {
    return axis == 0 ? at[0] : axis == 1 ? at[1] : at[2];
  }
};

// The array's dimensions are merged into the three axes, those before them, and a *gap* after each.
struct Volumes {
  WindowAxis axes[kWindowAxes];
  Footprint footprint;
  int64_t count = 0;

  explicit Volumes(const Call& call);

  GPUOPS_HOST_DEVICE const WindowAxis& layers() const { return axes[0]; }
  GPUOPS_HOST_DEVICE const WindowAxis& rows() const { return axes[1]; }
  GPUOPS_HOST_DEVICE const WindowAxis& columns() const { return axes[2]; }

  GPUOPS_HOST_DEVICE Indices lengths() const {
    return {axes[0].length, axes[1].length, axes[2].length};
  }
  GPUOPS_HOST_DEVICE int64_t elements() const {
    return count * axes[0].length * axes[1].length * axes[2].length;
  }

  // Puts an offset together from the last axis to the first, in an array whose volumes may have
  // other lengths.
  struct Offset {
    int64_t volume;
    int64_t within = 0;
    int64_t stride = 1;

    GPUOPS_HOST_DEVICE void add(const Volumes& volumes, int axis, int64_t index, int64_t length) {
      const Divisor& gap = volumes.gaps_[axis];
      within += (index * gap.value() + gap.peel(volume)) * stride;
      stride *= length * gap.value();
    }
    GPUOPS_HOST_DEVICE int64_t total() const { return within + volume * stride; }
  };

  GPUOPS_HOST_DEVICE int64_t offset(Place place) const {
    int64_t start = place.volume * axes[0].stride * axes[0].length;
    if (has_gaps_) {
      Offset own{place.volume};
      GPUOPS_ROLLED
      for (int i = kWindowAxes - 1; i >= 0; --i) own.add(*this, i, 0, axes[i].length);
      start = own.total();
    }
    return start + distance(place.at);
  }

  template <class Index>
  GPUOPS_HOST_DEVICE int64_t distance(std::array<Index, kWindowAxes> steps) const {
    return steps[0] * axes[0].stride + steps[1] * axes[1].stride + steps[2] * axes[2].stride;
  }

  GPUOPS_HOST_DEVICE Place place_of(int64_t offset) const {
    Place place{};
    int64_t stride = 1;
    GPUOPS_UNROLLED
    for (int i = kWindowAxes - 1; i >= 0; --i) {
      place.volume += gaps_[i].peel(offset) * stride;
      place.at[i] = lengths_[i].peel(offset);
      stride *= gaps_[i].value();
    }
    place.volume += offset * stride;
    return place;
  }

 private:
  Divisor lengths_[kWindowAxes];
  Divisor gaps_[kWindowAxes];
  bool has_gaps_ = false;
};

// A device's part of an array, with its halos. That of an axis spans those of the earlier ones too.
struct Extended {
  const void* own = nullptr;
  const void* halos[kWindowAxes] = {};
  DType type{};

  Extended() = default;
  // It has the halos at `position` in the call's lists of them.
  Extended(const Call& call, const Volumes& volumes, const Buffer& buffer, size_t position);

  // The bits of an element, or none for the fill value. Unless it `folds`, only an axis that wraps
  // has anything beyond its edges.
  GPUOPS_HOST_DEVICE std::optional<uint64_t> find(const Volumes& volumes, Place place,
                                                  bool folds = true) const {
    const void* data = own;
    bool is_in_halo = false;
    Volumes::Offset offset{place.volume};
    // Unrolled, it would take more registers than any of its callers.
    GPUOPS_ROLLED
    for (int i = kWindowAxes - 1; i >= 0; --i) {
      const WindowAxis& axis = volumes.axes[i];
      const Mode mode = folds || axis.mode == Mode::kWrap ? axis.mode : Mode::kConstant;
      int64_t index = axis.locate(place.along(i), mode), length = axis.length;
      if (index == kBeyond) return std::nullopt;
      if (is_in_halo) {
        length += axis.halo_length();
      } else if (index >= length) {
        is_in_halo = true, data = halos[i];
        index -= length, length = axis.halo_length();
      }
      offset.add(volumes, i, index, length);
    }
    return Number::at(data, type, offset.total()).bits;
  }
};

// The array that a filter reads, and all that lies beyond its edges.
struct FilterInput {
  Volumes volumes;
  Extended array;
  Operand fill;

  explicit FilterInput(const Call& call);

  template <class Bits>
  GPUOPS_HOST_DEVICE const Bits* own() const {
    return static_cast<const Bits*>(array.own);
  }

  GPUOPS_OUTLINED uint64_t bits_anywhere(Place place) const {
    if (const auto found = array.find(volumes, place)) return *found;
    Volumes::Offset nearest{place.volume};
    GPUOPS_ROLLED
    for (int i = kWindowAxes - 1; i >= 0 && !fill.indexer.is_constant(); --i) {
      const int64_t length = volumes.axes[i].length;
      nearest.add(volumes, i, fold(place.along(i), length, Mode::kNearest), length);
    }
    return Number::at(fill.data, fill.type, fill.indexer.offset(nearest.total())).bits;
  }
};

}  // namespace gpuops
