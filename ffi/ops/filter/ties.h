// Sums over the elements of each window that equal its result, for a filter's derivatives.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "ops/filter/volumes.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// Whether an element equals a given one. The two zeros do, and so do all NaNs.
template <class Bits>
class Equals {
 public:
  GPUOPS_HOST_DEVICE Equals(DType type, Bits bits) : low_(bits) {
    const Format<Bits> format(type);
    const Bits magnitude = bits & Format<Bits>::kLowBits;
    if (!format.is_float() || (magnitude != 0 && magnitude <= format.largest())) return;
    mask_ = Format<Bits>::kLowBits;
    low_ = magnitude == 0 ? 0 : format.largest() + 1;
    span_ = magnitude == 0 ? 0 : mask_ - low_;
  }

  GPUOPS_HOST_DEVICE bool operator()(Bits bits) const {
    return static_cast<Bits>((bits & mask_) - low_) <= span_;
  }

 private:
  Bits mask_ = Format<Bits>::kAllBits;
  Bits low_;
  Bits span_ = 0;
};

// Each element looks in `input` for its ties with the element of `targets` at its own place.
//
// Forward, the targets are the filter's results. The transpose swaps the two arrays, and visits the
// outputs whose windows hold the element. So neither scatters, and both need the same halos.
struct WindowTies {
  enum class Sum : uint8_t { kTies, kFillTies, kMoves, kTransposed };
  static constexpr Choice<Sum> kSums[] = {{"ties", Sum::kTies},
                                          {"fill_ties", Sum::kFillTies},
                                          {"moves", Sum::kMoves},
                                          {"transposed", Sum::kTransposed}};

  FilterInput input;
  const void* targets;
  Sum sum;
  // The tangents or cotangents. Beyond the edge in the constant mode, they are 0.
  Extended moves;
  void* result;

  explicit WindowTies(const Call& call)
      : input(call),
        targets(call.operand("targets").data),
        sum(call.parameters().choice("sum", kSums)),
        result(call.result("sums").data) {
    const DType real = input.array.type.bytes == 8 ? kFloat64 : kFloat32;
    if (sum >= Sum::kMoves) moves = Extended(call, input.volumes, call.operand("moves"), 1);
    require(call.result("sums").type == real && (sum < Sum::kMoves || moves.type == real) &&
                call.operand("targets").type == input.array.type &&
                call.operand("targets").size() == input.volumes.elements(),
            "the arrays do not fit the filter's input");
    int64_t span = 0;
    for (const WindowAxis& axis : input.volumes.axes)
      span += (axis.size > 1) * axis.stride * axis.size;
    is_compact_ = span <= INT32_MAX;
    for (int i = 0; is_compact_ && i < kWindowAxes; ++i) {
      const WindowAxis& axis = input.volumes.axes[i];
      if (axis.size > 1)
        steps_[i] = static_cast<int>(sum == Sum::kTransposed ? -axis.stride : axis.stride);
      corner_ -= axis.before * steps_[i];
    }
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE void compute(int64_t offset) const {
    using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
    const Place place = input.volumes.place_of(offset);
    const Equals<Bits> equals(input.array.type, static_cast<const Bits*>(targets)[offset]);
    bool is_inside = is_compact_;
    GPUOPS_UNROLLED
    for (int i = 0; i < kWindowAxes; ++i) {
      const WindowAxis& axis = input.volumes.axes[i];
      // One more keeps out any element that a mirrored window holds twice.
      const int margin = axis.reach() + (axis.size > 1);
      is_inside &= axis.holds(place.at[i] - margin, place.at[i] + margin);
    }
    static_cast<Real*>(result)[offset] = !is_inside ? near_edge<Real>(place, offset, equals)
                                         : sum == Sum::kFillTies ? 0
                                                                 : inside<Real>(offset, equals);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  template <class Real, class Bits>
  GPUOPS_HOST_DEVICE Real inside(int64_t center, Equals<Bits> equals) const {
    const Footprint& footprint = input.volumes.footprint;
    const Bits* keys = input.own<Bits>() + center;
    const auto add_up = [&](auto has, auto term_at) {
      const auto [depth, height, width] = footprint.sizes;
      Real total = 0;
      GPUOPS_ROLLED
      for (int i = 0, cell = 0; i < depth; ++i) {
        GPUOPS_ROLLED
        for (int j = 0; j < height; ++j) {
          int offset = corner_ + i * steps_[0] + j * steps_[1];
          for (int k = 0; k < width; ++k, offset += steps_[2]) {
            const Real term = term_at(offset);
            const bool is_equal = equals(keys[offset]), is_tap = has(cell++);
            total += is_equal && is_tap ? term : 0;
          }
        }
      }
      return total;
    };
    const auto of_taps = [&](auto term_at) {
      if (footprint.is_box()) return add_up([](int) { return true; }, term_at);
      return add_up([&](int cell) { return footprint.has(cell); }, term_at);
    };
    if (sum == Sum::kTies) return of_taps([](int) { return Real{1}; });
    const Real* own = static_cast<const Real*>(moves.own) + center;
    return of_taps([&](int offset) { return own[offset]; });
  }

  template <class Real, class Bits>
  GPUOPS_OUTLINED Real near_edge(Place place, int64_t center, Equals<Bits> equals) const {
    const Volumes& volumes = input.volumes;
    const bool flips = sum == Sum::kTransposed;
    Real total = 0;
    const auto visit = [&](Sides distances, int cell) {
      if (!flips && !volumes.footprint.has(cell)) return;
      Place other = place;
      bool is_own = true;
      for (int i = 0; i < kWindowAxes; ++i) {
        other.at[i] += distances[i];
        is_own &= volumes.axes[i].holds(other.at[i], other.at[i]);
      }
      const Bits bits = is_own ? input.own<Bits>()[center + volumes.distance(distances)]
                               : static_cast<Bits>(input.bits_anywhere(other));
      if (!equals(bits)) return;
      const auto found = (sum >= Sum::kMoves ? moves : input.array).find(volumes, other, !flips);
      if (sum < Sum::kMoves) {
        total += sum == Sum::kTies || !found;
      } else if (const int times = flips && found ? taps_on(place, distances) : 1; times != 0) {
        using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
        total +=
            static_cast<Real>(times) * std::bit_cast<Real>(static_cast<Word>(found.value_or(0)));
      }
    };
    const auto first = [&](int i) {
      return -(flips ? volumes.axes[i].reach() : volumes.axes[i].before);
    };
    const auto last = [&](int i) {
      return flips ? volumes.axes[i].reach() : volumes.axes[i].after;
    };
    int cell = 0;
    GPUOPS_ROLLED
    for (int i = first(0); i <= last(0); ++i) {
      GPUOPS_ROLLED
      for (int j = first(1); j <= last(1); ++j) {
        GPUOPS_ROLLED
        for (int k = first(2); k <= last(2); ++k) visit({i, j, k}, cell++);
      }
    }
    return total;
  }

  // How many taps of the window at these distances from an element fall on it.
  GPUOPS_OUTLINED int taps_on(Place element, Sides distances) const {
    const Footprint& footprint = input.volumes.footprint;
    const auto along = [&](int axis, int first, int count) {
      return cells_on(input.volumes.axes[axis], element.at[axis], distances[axis], first, count);
    };
    const auto [depth, height, width] = footprint.sizes;
    const int in_box = along(0, 0, depth) * along(1, 0, height) * along(2, 0, width);
    if (footprint.is_box() || in_box == 0) return in_box;
    int count = 0;
    GPUOPS_ROLLED
    for (int line = 0; line < depth * height; ++line) {
      if (along(0, line / height, 1) * along(1, line % height, 1) == 0) continue;
      GPUOPS_ROLLED
      for (int k = 0; k < width; ++k) count += footprint.has(line * width + k) && along(2, k, 1);
    }
    return count;
  }

  // The same along one axis, among `count` cells from the window's `first`.
  GPUOPS_OUTLINED static int cells_on(const WindowAxis& axis, int64_t index, int distance,
                                      int first, int count) {
    const int from = distance - axis.before + first, to = from + count - 1;
    if (axis.mode == Mode::kWrap) return from <= 0 && to >= 0;
    const int64_t element = axis.start() + index;
    return static_cast<int>(
        count_folding_to(element, element + from, element + to, axis.whole_length, axis.mode));
  }

  // Whether 32 bits hold the offsets within a window, and then those of its first cell and its
  // steps.
  bool is_compact_;
  int corner_ = 0;
  Sides steps_ = {};
};

}  // namespace gpuops
