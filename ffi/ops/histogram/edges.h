#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "ops/order/interpolate.h"
#include "ops/order/output.h"
#include "ops/order/slice_numbers.h"
#include "ops/order/slices.h"

namespace gpuops {

// The edges of each slice's bins. They are given, or evenly spaced over a `range`, or over the
// data's `extremes`.
class Edges {
 public:
  Edges(const Call& call, const KeyCodec& codec, int64_t bins)
      : codec_(codec), bins_(bins), given_(call, "given_edges"), extremes_(call, "extremes") {
    if (given_.exists) {
      require(call.operand("given_edges").core_size() == bins + 1, "each bin needs two edges");
      return;
    }
    if (call.results("edges").empty()) return;
    made_ = Output(call, "edges", bins + 1);
    if (!extremes_.exists) range_ = SliceNumbers(call, "range");
    require(extremes_.exists ? call.operand("extremes").core_size() == 2 : range_.count() == 2,
            "a range has two ends");
  }

  // A bincount has none.
  GPUOPS_HOST_DEVICE bool exist() const { return given_.exists || made_.data != nullptr; }

  GPUOPS_HOST_DEVICE Number at(int64_t slice, int64_t index) const {
    if (given_.exists)
      return Number::at(given_.data, given_.type, given_.start.offset(slice) + index);
    return {kFloat64, std::bit_cast<uint64_t>(spaced(*this, slice, index))};
  }

  // For an edge that `at` gave.
  GPUOPS_HOST_DEVICE void answer(int64_t slice, int64_t index, Number edge) const {
    if (!given_.exists) made_.store(slice * (bins_ + 1) + index, edge.to_double());
  }

 private:
  GPUOPS_HOST_DEVICE double rounded(double value) const {
    return made_.type.bytes == 4 ? static_cast<float>(value) : value;
  }

  // Of what the op Extremes gives.
  GPUOPS_HOST_DEVICE Number extreme(int64_t slice, int i) const {
    const uint64_t word =
        Number::at(extremes_.data, extremes_.type, extremes_.start.offset(slice) + i).bits;
    return {codec_.type(), codec_.bits(i == 0 ? ~word : word)};
  }

  // Integers may need more digits than an edge has, and must not end up outside.
  GPUOPS_HOST_DEVICE double rounded_outward(Number extreme, bool up) const {
    const double edge = rounded(extreme.to_double());
    if (extreme.type.is_float()) return edge;
    const Format<uint64_t> format({extreme.type.kind, 8});
    const Interval<uint64_t> held =
        integers_between(format, up ? -kInfinity : edge, up ? edge : kInfinity);
    const uint64_t key = format.to_key(extreme.to_integer().low);
    if (held.low <= key && key <= held.high) return edge;
    const double toward = up ? kInfinity : -kInfinity;
    return made_.type.bytes == 4
               ? std::nextafter(static_cast<float>(edge), static_cast<float>(toward))
               : std::nextafter(edge, toward);
  }

  // As numpy.linspace has it, or not finite where that would overflow or underflow.
  template <class Real>
  GPUOPS_HOST_DEVICE double linspace(Real first, Real last, int64_t index) const {
    const Real step = (last - first) / static_cast<Real>(bins_);
    return step > 0 ? static_cast<Real>(index) * step + first : kNaN;
  }

  GPUOPS_OUTLINED static double spaced(const Edges& self, int64_t slice, int64_t index) {
    double ends[2];
    GPUOPS_UNROLLED
    for (int i = 0; i < 2; ++i) {
      ends[i] = self.extremes_.exists ? self.rounded_outward(self.extreme(slice, i), i == 1)
                                      : self.range_.at(slice, i);
    }
    auto [first, last] = ends;
    // The extremes of no elements are in the wrong order.
    if (self.extremes_.exists && !(first <= last)) first = 0, last = 1;
    if (!(first <= last) || !is_finite(self.rounded(first)) || !is_finite(self.rounded(last)))
      return kNaN;
    // NumPy computes in the dtype of the range.
    const bool is_float32 = self.extremes_.exists && self.codec_.is_float32();
    if (first == last) first -= 0.5, last += 0.5;
    if (index == 0 || index == self.bins_) return self.rounded(index == 0 ? first : last);
    double edge = is_float32 ? self.linspace<float>(static_cast<float>(first),
                                                    static_cast<float>(last), index)
                             : kNaN;
    if (!is_finite(edge)) edge = self.linspace<double>(first, last, index);
    const double share = static_cast<double>(index) / static_cast<double>(self.bins_);
    if (!is_finite(edge))
      edge = is_finite(last - first) ? first + share * (last - first)
                                     : first * (1 - share) + last * share;
    return self.rounded(std::min(edge, last));
  }

  KeyCodec codec_;
  int64_t bins_;
  SlicedOperand given_;
  SlicedOperand extremes_;
  SliceNumbers range_;
  Output made_;
};

}  // namespace gpuops
