// Sums over the elements of each window that equal its result, for a filter's derivatives.
#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "ops/filter/planes.h"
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
    if (sum >= Sum::kMoves) moves = Extended(call, input.planes, call.operand("moves"), 1);
    require(call.result("sums").type == real && (sum < Sum::kMoves || moves.type == real) &&
                call.operand("targets").type == input.array.type &&
                call.operand("targets").size() == input.planes.elements(),
            "the arrays do not fit the filter's input");
  }

  template <class Bits>
  GPUOPS_HOST_DEVICE void compute(int64_t offset) const {
    using Real = std::conditional_t<sizeof(Bits) == 8, double, float>;
    const WindowAxis& rows = input.planes.rows;
    const WindowAxis& columns = input.planes.columns;
    const Place place = input.planes.place_of(offset);
    const Equals<Bits> equals(input.array.type, static_cast<const Bits*>(targets)[offset]);
    const int up = rows.before();
    const int left = columns.before();
    Real total = 0;
    // The margin of one keeps out any element that a mirrored window holds twice.
    if (rows.holds(place.row - up - (up > 0), place.row + up + (up > 0)) &&
        columns.holds(place.column - left - (left > 0), place.column + left + (left > 0))) {
      const bool flips = sum == Sum::kTransposed;
      const int64_t first = offset - (flips ? rows.after() : up) * rows.stride -
                            (flips ? columns.after() : left) * columns.stride;
      if (sum != Sum::kFillTies) total = inside<Real>(first, equals);
    } else {
      total = near_edge<Real>(place, equals);
    }
    static_cast<Real*>(result)[offset] = total;
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  // Most elements have one tie or none, so this first looks for them without a branch.
  template <class Real, class Bits>
  GPUOPS_HOST_DEVICE Real inside(int64_t first, Equals<Bits> equals) const {
    const WindowAxis& rows = input.planes.rows;
    const WindowAxis& columns = input.planes.columns;
    const auto for_each_element = [&](auto visit) {
      GPUOPS_ROLLED
      for (int i = 0; i < rows.size; ++i) {
        int64_t offset = first + i * rows.stride;
        for (int j = 0; j < columns.size; ++j, offset += columns.stride) {
          visit(offset, equals(input.own<Bits>()[offset]));
        }
      }
    };
    int count = 0;
    int64_t last = 0;
    for_each_element([&](int64_t offset, bool ties) {
      count += ties;
      last = ties ? offset : last;
    });
    if (sum == Sum::kTies || count == 0) return static_cast<Real>(count);
    const Real* own = static_cast<const Real*>(moves.own);
    if (count == 1) return own[last];
    Real total = 0;
    for_each_element([&](int64_t offset, bool ties) { total += ties ? own[offset] : 0; });
    return total;
  }

  template <class Real, class Bits>
  GPUOPS_OUTLINED Real near_edge(Place place, Equals<Bits> equals) const {
    const Planes& planes = input.planes;
    const bool flips = sum == Sum::kTransposed;
    const Mode mode = flips && planes.mode != Mode::kWrap ? Mode::kConstant : planes.mode;
    Real total = 0;
    GPUOPS_ROLLED
    for (int i = -planes.rows.before(); i <= planes.rows.before(); ++i) {
      GPUOPS_ROLLED
      for (int j = -planes.columns.before(); j <= planes.columns.before(); ++j) {
        const Place other{place.plane, place.row + i, place.column + j};
        if (!equals(static_cast<Bits>(input.bits_anywhere(other)))) continue;
        const int times =
            multiplicity(planes.rows, place.row, i) * multiplicity(planes.columns, place.column, j);
        if (times == 0) continue;
        const auto found = (sum >= Sum::kMoves ? moves : input.array).find(planes, other, mode);
        if (sum >= Sum::kMoves) {
          using Word = std::conditional_t<sizeof(Real) == 8, uint64_t, uint32_t>;
          total +=
              static_cast<Real>(times) * std::bit_cast<Real>(static_cast<Word>(found.value_or(0)));
        } else {
          total += sum == Sum::kTies || !found;
        }
      }
    }
    return total;
  }

  // How often the element `distance` from `index` counts along one axis.
  GPUOPS_OUTLINED int multiplicity(const WindowAxis& axis, int64_t index, int distance) const {
    if (sum != Sum::kTransposed) return distance <= axis.after();
    if (input.planes.mode == Mode::kWrap) return distance >= -axis.after();
    const int64_t element = axis.start() + index;
    return static_cast<int>(count_folding_to(element, element + distance - axis.before(),
                                             element + distance + axis.after(), axis.whole_length,
                                             input.planes.mode));
  }
};

}  // namespace gpuops
