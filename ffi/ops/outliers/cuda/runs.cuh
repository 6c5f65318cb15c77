#pragma once

#include <algorithm>
#include <cstdint>

#include "numeric/divisor.h"
#include "ops/outliers/cuda/batch.cuh"

namespace gpuops::cuda {

// Tells which run an element of a span belongs to, in 32-bit arithmetic.
class Runs {
 public:
  // The runs that one span touches.
  struct OfSpan {
    int64_t first;
    // Positions count from the start of the first run, and this is the position of the origin.
    uint32_t phase;
    int count;
  };

  // A run that is longer than a span acts as one of a span's length with the same end.
  Runs(const Divisor& run, int span_length)
      : length_(std::min<int64_t>(run.value(), span_length)),
        most_((length_.value() + span_length - 2) / length_.value() + 1) {}

  __host__ __device__ int most_per_span() const { return most_; }

  __device__ int at(uint32_t position) const { return length_.quotient(position); }

  template <class Bits>
  __device__ OfSpan of(const Divisor& run, const Span<Bits>& span) const {
    const int64_t first = run.quotient(span.origin);
    const int64_t left = (first + 1) * run.value() - span.origin;
    const uint32_t phase = length_.value() - std::min<int64_t>(left, length_.value());
    return {first, phase, at(phase + span.length() - 1) + 1};
  }

 private:
  NarrowDivisor length_;
  int most_;
};

}  // namespace gpuops::cuda
