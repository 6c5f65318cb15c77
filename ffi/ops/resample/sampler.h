// Which pixels a point takes from, which are its *taps*, and with what weights.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <type_traits>

#include "numeric/number.h"
#include "numeric/portable.h"
#include "slices/boundary.h"

namespace gpuops {

inline constexpr int kMostImageAxes = 3;
inline constexpr int kMostTaps = 4;
// An int holds the taps of a coordinate up to this.
inline constexpr float kFarthest = 1 << 30;

// Stands for the offset of a pixel that another device has.
inline constexpr int kElsewhere = -2;

// What a device has of an image.
struct Part {
  // None if that is all of it.
  const int32_t* starts = nullptr;
  int sides[kMostImageAxes] = {};

  GPUOPS_HOST_DEVICE bool is_whole() const { return starts == nullptr; }

  // The fill value counts on one device.
  GPUOPS_HOST_DEVICE bool is_first(int rank) const {
    for (int axis = 0; !is_whole() && axis < rank; ++axis) {
      if (starts[axis] != 0) return false;
    }
    return true;
  }

  GPUOPS_HOST_DEVICE int own_index(int axis, int index) const {
    if (is_whole() || index == kBeyond) return index;
    index -= starts[axis];
    return index >= 0 && index < sides[axis] ? index : kElsewhere;
  }
};

struct Interpolation {
  int rank = 0;
  int order = 0;
  // The prefilter may have put this many pixels before and after the image, on each axis.
  int margin = 0;
  Mode mode{};
  // SciPy's constant mode: a point beyond the outermost pixels is the fill value, and any other
  // sees a mirrored image.
  bool is_cropped = false;
  int sides[kMostImageAxes] = {};
  Part part;
  // How often the interpolant is differentiated along each axis.
  int derivatives[kMostImageAxes] = {};
};

// Calls `body` with whichever of the choices `value` is, as a constant.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <int kChoice, int... kOthers, class Body>
GPUOPS_HOST_DEVICE void with_constant(int value, Body body) {
  if constexpr (sizeof...(kOthers) > 0) {
    if (value != kChoice) return with_constant<kOthers...>(value, body);
  }
  body(std::integral_constant<int, kChoice>());
}

template <class Real>
class SplineAxis {
 public:
  int side = 1;
  int64_t stride = 1;

  SplineAxis() = default;

  SplineAxis(const Interpolation& how, int axis)
      : side(how.sides[axis]),
        shift_(how.margin - how.order / 2),
        low_(static_cast<Real>(-shift_)),
        high_(static_cast<Real>(side - std::max(how.order, 1) - shift_)),
        far_low_(how.is_cropped ? 0 : low_ - kMostTaps),
        far_high_(std::nextafter(static_cast<Real>(how.is_cropped ? side - 1 : side + 1 - shift_),
                                 Real{INFINITY})) {
    for (int later = axis + 1; later < how.rank; ++later) stride *= how.part.sides[later];
    // Each tap's B-spline weight, as a polynomial in the fraction from the constant term up.
    constexpr double kLinear[kMostTaps][kMostTaps] = {{1, -1}, {0, 1}};
    constexpr double kSixfoldCubic[kMostTaps][kMostTaps] = {
        {1, -3, 3, -1}, {4, 0, -6, 3}, {1, 3, 3, -3}, {0, 0, 0, 1}};
    for (int tap = 0; tap <= how.order; ++tap) {
      for (int power = how.derivatives[axis]; power <= how.order; ++power) {
        double term = how.order == 3 ? kSixfoldCubic[tap][power] / 6 : kLinear[tap][power];
        for (int i = 0; i < how.derivatives[axis]; ++i) term *= power - i;
        terms_[tap][power - how.derivatives[axis]] = static_cast<Real>(term);
      }
    }
  }

  // Whether all the taps lie inside, so that the mode does not matter.
  GPUOPS_HOST_DEVICE bool is_interior(Real coordinate) const {
    return (coordinate >= low_) & (coordinate < high_);
  }

  // Whether they all lie outside.
  GPUOPS_HOST_DEVICE bool is_far(Real coordinate) const {
    return (coordinate < far_low_) | (coordinate > far_high_);
  }

  struct Start {
    int tap;
    Real fraction;
  };

  // As if the image had no edge.
  template <class Coordinate>
  GPUOPS_HOST_DEVICE Start start(Coordinate coordinate, int order) const {
    const Coordinate whole = order == 0 ? std::round(coordinate) : std::floor(coordinate);
    return {static_cast<int>(whole) + shift_,
            order == 0 ? 0 : static_cast<Real>(coordinate - whole)};
  }

  // The taps of a point in another copy of the image, as those of a point in the image itself. The
  // first is kBeyond unless one copy has them all.
  GPUOPS_OUTLINED static Start start_in_copy(Start start, int side, int order, Mode mode) {
    const int first = fold(start.tap, side, mode);
    const int last = fold(start.tap + order, side, mode);
    if (last == first + order) return {first, start.fraction};
    if (mode == Mode::kNearest) {
      // All taps are the edge's pixel. A linear patch can give that one all the weight.
      if (order > 1 || side == 1) return {kBeyond, 0};
      return first == 0 ? Start{0, 0} : Start{side - 2, 1};
    }
    return {mode != Mode::kWrap && first == last + order ? last : kBeyond, 1 - start.fraction};
  }

  GPUOPS_HOST_DEVICE Real weight(int tap, Real fraction, int order) const {
    Real sum = terms_[tap][order];
    for (int power = order - 1; power >= 0; --power) sum = sum * fraction + terms_[tap][power];
    return sum;
  }

  // Moves any coordinate to one that an int can hold, and that gives the same sample. Every step is
  // exact. NaN stands for no place.
  GPUOPS_HOST_DEVICE double brought_near(Number coordinate, Mode mode) const {
    const double value = coordinate.to_double();
    if (!(std::fabs(value) > kFarthest)) return value;
    if (!repeats(mode)) return std::copysign(double{kFarthest}, value);
    const int period = period_of(side, mode);
    if (coordinate.type.is_float()) return std::fmod(value, static_cast<double>(period));
    const uint64_t bits = coordinate.to_integer().low;
    return std::copysign(static_cast<double>((value < 0 ? 0 - bits : bits) % period), value);
  }

 private:
  int shift_ = 0;
  Real low_ = 0;
  Real high_ = 0;
  Real far_low_ = 0;
  Real far_high_ = 0;
  Real terms_[kMostTaps][kMostTaps] = {};
};

template <class Real>
using Point = Real[kMostImageAxes];

template <class Real>
struct Tap {
  int64_t offset;  // Or kBeyond, or kElsewhere.
  Real weight;
  // Whether the point lies exactly where the tap's weight vanishes, though its slope may not.
  bool is_spent;
};

template <class Real>
struct Sampler {
  int rank;
  int order;
  Mode mode;
  bool is_cropped;
  bool is_derivative;
  Part part;
  SplineAxis<Real> axes[kMostImageAxes];

  explicit Sampler(const Interpolation& how)
      : rank(how.rank),
        order(how.order),
        mode(how.mode),
        is_cropped(how.is_cropped),
        is_derivative(std::ranges::max(how.derivatives) > 0),
        part(how.part) {
    for (int axis = 0; axis < rank; ++axis) axes[axis] = {how, axis};
  }

  GPUOPS_HOST_DEVICE bool sees_only_fill(const Point<Real>& coordinates) const {
    bool is_far = false;
    bool is_somewhere = true;
    GPUOPS_UNROLLED
    for (int axis = 0; axis < kMostImageAxes; ++axis) {
      if (axis == rank) break;
      is_far |= axes[axis].is_far(coordinates[axis]);
      is_somewhere &= coordinates[axis] == coordinates[axis];
    }
    return mode == Mode::kConstant && is_far && is_somewhere;
  }

  // Visits the taps of any point in row-major order. Returns false, having visited none, if the
  // point names no place. `coordinate(axis)` is a Number.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <class Coordinate, class Visit>
  GPUOPS_HOST_DEVICE bool for_each_tap(Coordinate coordinate, Visit visit) const {
    // The axes that the image lacks come first, with one tap each.
    Tap<Real> taps[kMostImageAxes][kMostTaps];
    const int missing = kMostImageAxes - rank;
    taps[0][0] = taps[1][0] = {0, 1, false};
    bool is_cropped_off = false;
    GPUOPS_ROLLED
    for (int axis = 0; axis < rank; ++axis) {
      const SplineAxis<Real>& own = axes[axis];
      const double near = own.brought_near(coordinate(axis), mode);
      if (near != near) return false;
      is_cropped_off |= is_cropped && (near < 0 || near > own.side - 1);
      const auto [first, fraction] = own.start(near, order);
      GPUOPS_ROLLED
      for (int tap = 0; tap <= order; ++tap) {
        const int index =
            part.own_index(axis, fold(first + tap, own.side, is_cropped ? Mode::kMirror : mode));
        taps[missing + axis][tap] = {
            index < 0 ? index : index * own.stride, own.weight(tap, fraction, order),
            order > 0 && ((tap == 0 && fraction == 1) || (tap == order && fraction == 0))};
      }
    }
    if (is_cropped_off) {
      visit(Tap<Real>{kBeyond, is_derivative ? Real{0} : Real{1}, false});
      return true;
    }
    const auto both = [](const Tap<Real>& a, const Tap<Real>& b) -> Tap<Real> {
      const int lacking = a.offset == kBeyond || b.offset == kBeyond ? kBeyond : kElsewhere;
      return {(a.offset | b.offset) < 0 ? lacking : a.offset + b.offset, a.weight * b.weight,
              a.is_spent || b.is_spent};
    };
    GPUOPS_ROLLED
    for (int i = 0; i <= (missing > 0 ? 0 : order); ++i) {
      GPUOPS_ROLLED
      for (int j = 0; j <= (missing > 1 ? 0 : order); ++j) {
        const Tap<Real> row = both(taps[0][i], taps[1][j]);
        GPUOPS_ROLLED
        for (int k = 0; k <= order; ++k) visit(both(row, taps[2][k]));
      }
    }
    return true;
  }
};

// The taps of a point, if they lie side by side in the image. Those along the last two axes form a
// *slab*.
template <class Real, int kRank, int kOrder>
class Patch {
 public:
  static constexpr int kWidth = kOrder + 1;
  static constexpr int kSlab = kRank > 1 ? kWidth * kWidth : kWidth;
  static constexpr int kSlabs = kRank > 2 ? kWidth : 1;

  GPUOPS_HOST_DEVICE static bool is_interior(const Sampler<Real>& sampler,
                                             const Point<Real>& point) {
    bool is_inside = true;
    GPUOPS_UNROLLED
    for (int axis = 0; axis < kRank; ++axis)
      is_inside &= sampler.axes[axis].is_interior(point[axis]);
    return is_inside;
  }

  GPUOPS_HOST_DEVICE void place_interior(const Sampler<Real>& sampler, const Point<Real>& point) {
    GPUOPS_UNROLLED
    for (int axis = 0; axis < kRank; ++axis)
      starts_[axis] = sampler.axes[axis].start(point[axis], kOrder);
  }

  // Returns whether the point has a patch.
  GPUOPS_HOST_DEVICE bool place(const Sampler<Real>& sampler, const Point<Real>& point) {
    if (is_interior(sampler, point)) {
      place_interior(sampler, point);
      return true;
    }
    // A mirrored slope would change its sign.
    bool has_patch = sampler.mode != Mode::kConstant && !sampler.is_derivative;
    GPUOPS_UNROLLED
    for (int axis = 0; axis < kRank; ++axis) {
      const SplineAxis<Real>& own = sampler.axes[axis];
      if (!has_patch || !(std::fabs(point[axis]) < kFarthest)) return false;
      starts_[axis] =
          own.start_in_copy(own.start(point[axis], kOrder), own.side, kOrder, sampler.mode);
      has_patch = starts_[axis].tap != kBeyond;
    }
    return has_patch;
  }

  GPUOPS_HOST_DEVICE int first_tap(int axis) const { return starts_[axis].tap; }

  // Calls `visit(tap, pixel)` on each tap of a slab.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
  template <class Pixel, class Visit>
  GPUOPS_HOST_DEVICE void for_each_pixel(const Sampler<Real>& sampler, Pixel* image, int slab,
                                         Visit visit) const {
    const int width = sampler.axes[kRank - 1].side;
    int64_t first = starts_[kRank - 1].tap;
    if constexpr (kRank > 1) first += int64_t{starts_[kRank - 2].tap} * width;
    if constexpr (kRank > 2) first += (starts_[0].tap + slab) * sampler.axes[0].stride;
    Pixel* row = image + first;
    GPUOPS_UNROLLED
    for (int tap = 0; tap < kSlab; ++tap) {
      if (tap > 0 && tap % kWidth == 0) row += width;
      visit(tap, row + tap % kWidth);
    }
  }

  GPUOPS_HOST_DEVICE Real weight(const Sampler<Real>& sampler, int slab, int tap) const {
    const auto along = [&](int axis, int own) {
      return axis < 0 ? 1 : sampler.axes[axis].weight(own, starts_[axis].fraction, kOrder);
    };
    return along(kRank - 3, slab) * along(kRank - 2, tap / kWidth) * along(kRank - 1, tap % kWidth);
  }

 private:
  typename SplineAxis<Real>::Start starts_[kRank] = {};
};

}  // namespace gpuops
