#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "numeric/format.h"
#include "numeric/portable.h"

namespace gpuops {

// What lies beyond an image's edge.
enum class Mode : uint8_t { kConstant, kNearest, kWrap, kMirror, kReflect };

// The two pixels that a coordinate lies between, in one dimension.
template <class Real>
struct Taps {
  static constexpr int kBeyond = -1;

  int first;
  int second;
  Real weight;  // Of the second. NaN if the coordinate names no place.
};

// Samples one image of Bits, with arithmetic in Real.
template <class Bits, class Real>
struct Sampler {
  Format<Bits> format;
  int height;
  int width;
  bool is_linear;
  Mode mode;

  // Whether all four taps lie inside, so that the mode does not matter.
  GPUOPS_HOST_DEVICE bool is_interior(Real y, Real x) const {
    return y >= 0 && x >= 0 && y < static_cast<Real>(height - 1) &&
           x < static_cast<Real>(width - 1);
  }

  GPUOPS_HOST_DEVICE const Bits* pixel(const Bits* image, int row, int column) const {
    return image + int64_t{row} * width + column;
  }

  // The pixels around an interior point.
  struct Patch {
    Bits pixels[4];
    Real down;
    Real right;
  };

  GPUOPS_HOST_DEVICE Patch patch(const Bits* image, Real y, Real x) const {
    const Taps<Real> rows = unfolded(y);
    const Taps<Real> columns = unfolded(x);
    const Bits* top = pixel(image, rows.first, columns.first);
    if (!is_linear) return {{*top}, 0, 0};
    return {{top[0], top[1], top[width], top[width + 1]}, rows.weight, columns.weight};
  }

  // A pixel with no weight adds nothing, even if it is NaN or infinite.
  GPUOPS_HOST_DEVICE Bits blend(const Patch& patch) const {
    if (!is_linear) return patch.pixels[0];
    const auto term = [&](Real weight, int i) {
      return weight == 0 ? 0 : weight * value(patch.pixels[i]);
    };
    const Real up = 1 - patch.down;
    const Real left = 1 - patch.right;
    const Real sum = term(up * left, 0) + term(up * patch.right, 1) + term(patch.down * left, 2) +
                     term(patch.down * patch.right, 3);
    if constexpr (sizeof(Bits) == 4) {
      return std::bit_cast<Bits>(static_cast<float>(sum));
    } else {
      return format.is_float() ? format.nearest(sum)
                               : static_cast<Bits>(static_cast<int>(std::round(sum)));
    }
  }

  // For any point. `fill` is what the constant mode puts beyond the edge.
  GPUOPS_HOST_DEVICE Bits sample_anywhere(const Bits* image, Real y, Real x, Bits fill) const {
    const bool is_far =
        y < -1 || x < -1 || y > static_cast<Real>(height) || x > static_cast<Real>(width);
    if (mode == Mode::kConstant && is_far && y == y && x == x) return fill;
    return sample_near_edge(*this, image, y, x, fill);
  }

  // The taps of a coordinate, as if the image had no edge.
  template <class Coordinate>
  GPUOPS_HOST_DEVICE Taps<Real> unfolded(Coordinate coordinate) const {
    const Coordinate whole = is_linear ? std::floor(coordinate) : std::round(coordinate);
    const auto first = static_cast<int>(whole);
    return {first, first + 1, is_linear ? static_cast<Real>(coordinate - whole) : 0};
  }

 private:
  GPUOPS_OUTLINED static Bits sample_near_edge(Sampler self, const Bits* image, Real y, Real x,
                                               Bits fill) {
    const Taps<Real> rows = self.folded(y, self.height);
    const Taps<Real> columns = self.folded(x, self.width);
    if (rows.weight != rows.weight || columns.weight != columns.weight) {
      return self.format.is_float() ? Format<Bits>::kLowBits : 0;
    }
    const auto at = [&](int row, int column) {
      return row < 0 || column < 0 ? fill : *self.pixel(image, row, column);
    };
    return self.blend({{at(rows.first, columns.first), at(rows.first, columns.second),
                        at(rows.second, columns.first), at(rows.second, columns.second)},
                       rows.weight,
                       columns.weight});
  }

  GPUOPS_HOST_DEVICE Taps<Real> folded(Real coordinate, int size) const {
    const int period = mode == Mode::kWrap     ? size
                       : mode == Mode::kMirror ? std::max(2 * size - 2, 1)
                                               : 2 * size;
    const bool repeats = mode != Mode::kConstant && mode != Mode::kNearest;
    // Both steps are exact, and leave a number that an int can hold.
    const double near =
        repeats ? std::fmod(static_cast<double>(coordinate), static_cast<double>(period))
                : std::clamp<double>(coordinate, -2, 2.0 * size + 2);
    if (near != near) return {0, 0, std::numeric_limits<Real>::quiet_NaN()};
    const auto fold = [&](int index) {
      if (mode == Mode::kNearest) return std::clamp(index, 0, size - 1);
      if (!repeats) return index >= 0 && index < size ? index : int{Taps<Real>::kBeyond};
      index = (index + period) % period;
      return index < size ? index : period - index - (mode == Mode::kReflect);
    };
    const Taps<Real> taps = unfolded(near);
    return {fold(taps.first), fold(taps.second), taps.weight};
  }

  GPUOPS_HOST_DEVICE Real value(Bits bits) const {
    if constexpr (sizeof(Bits) == 4) {
      return std::bit_cast<float>(bits);
    } else {
      return static_cast<Real>(format.to_double(bits));
    }
  }
};

}  // namespace gpuops
