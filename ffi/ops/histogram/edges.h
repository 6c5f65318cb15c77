#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

#include "numeric/interpolate.h"
#include "slices/output.h"
#include "slices/slice_numbers.h"
#include "slices/slices.h"

namespace gpuops {

// The edges of each slice's bins. They are given, or evenly spaced over a `range`, or over the
// data's `extremes`. Even ones are NumPy's, which spaces them in one dtype and rounds them to
// another. The result that reports them may be narrower still.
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
    precision_ = {DType::of_word(call.parameters().integer("spacing_type")),
                  DType::of_word(call.parameters().integer("edge_type"))};
    if (!extremes_.exists) range_ = SliceNumbers(call, "range");
    require(extremes_.exists ? call.operand("extremes").core_size() == 2 : range_.count() == 2,
            "a range has two ends");
  }

  // A bincount has none.
  GPUOPS_HOST_DEVICE bool exist() const { return given_.exists || made_.data != nullptr; }

  // Whether narrow floats cannot tell a slice's edges apart. NumPy refuses those, and we use
  // float32. Several threads may each check a share of the bins.
  GPUOPS_HOST_DEVICE bool are_too_fine(int64_t slice, int share = 0, int shares = 1) const {
    if (given_.exists || precision_.edge.bytes >= 4) return false;
    const Span span = span_of(*this, slice);
    GPUOPS_ROLLED
    for (int64_t bin = share; bin < bins_; bin += shares) {
      const double lower = edge_at(*this, span, bin);
      const double upper = edge_at(*this, span, bin + 1);
      if (!(lower < upper && is_finite(upper - lower))) return true;
    }
    return false;
  }

  GPUOPS_HOST_DEVICE Number at(int64_t slice, int64_t index, bool too_fine) const {
    if (given_.exists)
      return Number::at(given_.data, given_.type, given_.start.offset(slice) + index);
    Span span = span_of(*this, slice);
    if (too_fine) span.precision = {kFloat64, kFloat32};
    const auto is_held = [&](double end) { return is_finite(rounded(end, span.precision.edge)); };
    const bool is_valid = span.first <= span.last && is_held(span.first) && is_held(span.last);
    return {kFloat64, std::bit_cast<uint64_t>(is_valid ? edge_at(*this, span, index) : kNaN)};
  }

  // For an edge that `at` gave.
  GPUOPS_HOST_DEVICE void answer(int64_t slice, int64_t index, Number edge) const {
    if (!given_.exists) made_.store(slice * (bins_ + 1) + index, edge.to_double());
  }

 private:
  struct Precision {
    DType spacing;
    DType edge;
  };

  struct Span {
    double first;
    double last;
    Precision precision;
  };

  GPUOPS_HOST_DEVICE static double rounded(double value, DType type) {
    if (type.bytes == 8) return value;
    return type.bytes == 4 ? static_cast<float>(value) : narrowly_rounded(value, type);
  }

  // NumPy reaches the types that JAX adds by way of float32.
  GPUOPS_OUTLINED static double narrowly_rounded(double value, DType type) {
    if (!(type == DType{kFloat16})) value = static_cast<float>(value);
    const auto by = [&]<class Bits>(Format<Bits> own) {
      return own.float_value(own.nearest(value));
    };
    return type.bytes == 2 ? by(Format<uint16_t>(type)) : by(Format<uint8_t>(type));
  }

  // Of what the op Extremes gives.
  GPUOPS_HOST_DEVICE Number extreme(int64_t slice, int i) const {
    const uint64_t word =
        Number::at(extremes_.data, extremes_.type, extremes_.start.offset(slice) + i).bits;
    return {codec_.type(), codec_.bits(i == 0 ? ~word : word)};
  }

  // Integers of 64 bits may need more digits than an edge has, and must not end up outside.
  GPUOPS_HOST_DEVICE static double rounded_outward(Number extreme, bool up) {
    const double edge = extreme.to_double();
    if (extreme.type.fits_double()) return edge;
    const Format<uint64_t> format(extreme.type);
    const Interval<uint64_t> held =
        integers_between(format, up ? -kInfinity : edge, up ? edge : kInfinity);
    const uint64_t key = format.to_key(extreme.bits);
    if (held.low <= key && key <= held.high) return edge;
    return std::nextafter(edge, up ? kInfinity : -kInfinity);
  }

  // As numpy.linspace has it, or not finite where that would overflow or underflow. An operation
  // in float64 that is then rounded gives what the narrower type's own would.
  GPUOPS_HOST_DEVICE double linspace(double first, double last, int64_t index, DType type) const {
    const auto own = [type](double value) { return rounded(value, type); };
    const double step = own(own(last - first) / own(static_cast<double>(bins_)));
    return step > 0 ? own(own(own(static_cast<double>(index)) * step) + first) : kNaN;
  }

  GPUOPS_OUTLINED static double edge_at(const Edges& self, Span span, int64_t index) {
    auto [first, last, precision] = span;
    const double widening = first == last ? 0.5 : 0;
    first = rounded(first - widening, precision.spacing);
    last = rounded(last + widening, precision.spacing);
    if (index == 0 || index == self.bins_)
      return rounded(index == 0 ? first : last, precision.edge);
    double edge = self.linspace(first, last, index, precision.spacing);
    if (!is_finite(edge)) edge = self.linspace(first, last, index, kFloat64);
    const double share = static_cast<double>(index) / static_cast<double>(self.bins_);
    if (!is_finite(edge))
      edge = is_finite(last - first) ? first + share * (last - first)
                                     : first * (1 - share) + last * share;
    return rounded(std::min(edge, last), precision.edge);
  }

  GPUOPS_OUTLINED static Span span_of(const Edges& self, int64_t slice) {
    double ends[2];
    GPUOPS_UNROLLED
    for (int i = 0; i < 2; ++i) {
      ends[i] = self.extremes_.exists ? rounded_outward(self.extreme(slice, i), i == 1)
                                      : self.range_.at(slice, i);
    }
    // The extremes of no elements are in the wrong order.
    if (self.extremes_.exists && !(ends[0] <= ends[1]))
      return {0, 1, {kFloat64, self.precision_.edge}};
    return {ends[0], ends[1], self.precision_};
  }

  KeyCodec codec_;
  int64_t bins_;
  SlicedOperand given_;
  SlicedOperand extremes_;
  SliceNumbers range_;
  Output made_;
  Precision precision_ = {kFloat64, kFloat64};
};

}  // namespace gpuops
