#pragma once

#include <cstdint>

#include "ops/outliers/predicate.h"
#include "runtime/cuda/device.h"
#include "slices/cuda/broadcast.cuh"
#include "slices/slicing.h"

namespace gpuops::cuda {

// Tests elements by the definition, for bounds that serve too few of them to repay a table.
template <class Bits>
class DirectTest {
 public:
  // Wide elements take two loads, to spread the cost of finding their bounds.
  static constexpr int kCount = kLanes<Bits> * (sizeof(Bits) < 4 ? 1 : 2);

  // The center must have x's dtype, and so must the radius unless it is a constant.
  static bool suits(const Predicate& predicate, const Slicing& slicing) {
    const Operand& x = predicate.x;
    const auto is_like_x = [&](const Operand& own) {
      return own.type == x.type && own.indexer.is_identity();
    };
    return !predicate.has_keys && x.type.fits_double() && slicing.panel() <= INT32_MAX / 2 &&
           is_like_x(x) && is_aligned(x.data, kPackBytes) && is_like_x(predicate.center) &&
           (is_like_x(predicate.radius) || predicate.radius.indexer.is_constant()) &&
           !has_slow_float64();
  }

  DirectTest(const Predicate& predicate, const Slicing& slicing)
      : predicate_(predicate),
        slices_(slicing.outer * slicing.inner),
        wide_panel_(slicing.panel()),
        panel_(slicing.panel()),
        inner_(slicing.inner),
        rows_(slicing.inner == 1 ? slicing.length : slicing.inner),
        panels_(slicing.panel()) {}

  // Writes the flags of a path's packs. The mask must be aligned.
  __device__ void write(const Path& path, uint8_t* mask) const {
    const int64_t outer = wide_panel_.quotient(path.index.first);
    const int64_t origin = outer * panel_.value();
    const int64_t first_slice = outer * inner_.value();
    const Bits* x = predicate_.x.elements<Bits>() + origin;
    const bool has_radii = !predicate_.radius.indexer.is_constant();
    const double radius = has_radii ? 0 : value_at(predicate_.radius, 0);
    const bool is_cut = path.count > 0 && path.index[path.count - 1] + kCount > predicate_.size;
    auto position = static_cast<int>(path.index.first - origin);
#pragma unroll 1
    for (int left = path.count - is_cut; left > 0; --left, position += path.index.step) {
      const auto own = *reinterpret_cast<const Elements*>(x + position);
      const Elements centers = load(predicate_.center, first_slice, position);
      const auto radii = has_radii ? load(predicate_.radius, first_slice, position) : Elements{};
      *reinterpret_cast<Flags*>(mask + origin + position) =
          has_radii ? test(own, centers, [&](auto value, int i) { return value(radii[i]); })
                    : test(own, centers, [=](auto, int) { return radius; });
    }
#pragma unroll 1
    for (; is_cut && origin + position < predicate_.size; ++position) {
      const int64_t slice =
          first_slice + panel_.quotient(position) * inner_.value() + inner_.remainder(position);
      mask[origin + position] =
          is_outside(value_at(predicate_.x, origin + position), value_at(predicate_.center, slice),
                     value_at(predicate_.radius, slice), predicate_.flag_nan);
    }
  }

 private:
  using Elements = Pack<Bits, kCount>;
  using Flags = Pack<uint8_t, kCount>;

  __device__ static double value_at(const Operand& operand, int64_t index) {
    return operand.number(index).to_double();
  }

  // For the pack that lies so far into the panel of the first slice, or beyond.
  __device__ Elements load(const Operand& bound, int64_t first_slice, int position) const {
    const auto from = [&](int slice, LaneSteps steps, Period::Ends rows, Period::Ends panels) {
      const Bits* all = bound.elements<Bits>();
      return load_broadcast<kCount>(all + first_slice + slice, steps, rows, panels, all + slices_);
    };
    if (panel_.value() == 1) return from(position, {1, 0, 0}, {}, {});
    const int outer = panel_.quotient(position);
    const int left = (outer + 1) * panel_.value() - position;
    const int inner = inner_.value();
    if (inner == 1) return from(outer, {0, 1, 0}, rows_.with_left(left), {});
    const int column = inner_.remainder(position);
    return from(outer * inner + column, {1, -inner, inner}, rows_.with_left(inner - column),
                panels_.with_left(left));
  }

  template <class RadiusOf>
  __device__ Flags test(const Elements& x, const Elements& centers, RadiusOf radius_of) const {
    Flags flags;
    const auto as = [&](auto value) {
      const auto with = [&](bool flag_nan) {
        flags = Flags::from_lanes([&](int i) {
          return is_outside(value(x[i]), value(centers[i]), radius_of(value, i), flag_nan);
        });
      };
      predicate_.flag_nan ? with(true) : with(false);
    };
    with_format<Bits>(predicate_.x.type, [&](Format<Bits> format) {
      if constexpr (sizeof(Bits) == 8) {
        as([](Bits bits) { return __longlong_as_double(bits); });
      } else if (format.is_float()) {
        as([=](Bits bits) -> double { return format.to_float(bits); });
      } else {
        // In the low bits of 2^52 a key needs no conversion, which takes four times an addition.
        constexpr int kHighWord = 0x43300000;
        as([flip = format.flip()](Bits bits) {
          return __hiloint2double(kHighWord, bits ^ flip) - __hiloint2double(kHighWord, flip);
        });
      }
    });
    return flags;
  }

  Predicate predicate_;
  int64_t slices_;
  Divisor wide_panel_;
  NarrowDivisor panel_;
  NarrowDivisor inner_;
  Period rows_;
  Period panels_;
};

}  // namespace gpuops::cuda
