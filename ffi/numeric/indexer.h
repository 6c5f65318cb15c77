#pragma once

#include <cstdint>
#include <stdexcept>

#include "numeric/divisor.h"
#include "numeric/portable.h"
#include "numeric/shape.h"

namespace gpuops {

// Maps a row-major index into `extents` to the offset of an array with the given strides.
//
// The offset is a weighted sum of quotients of the index, with one term wherever a stride is not
// what contiguous memory would have. So a scalar costs nothing, and per-row bounds one division.
class Indexer {
 public:
  Indexer(ShapeView extents, ShapeView strides) : stretch_(product(extents)) {
    int64_t inner_size = 1;
    int64_t contiguous_stride = 0;
    for (size_t axis = extents.size(); axis-- > 0;) {
      if (extents[axis] == 1) continue;
      const int64_t weight = strides[axis] - contiguous_stride;
      if (inner_size == 1) {
        step_ = weight;
      } else if (weight != 0) {
        if (term_count_ == kMaxTerms) {
          throw std::invalid_argument(
              "an argument switches between broadcast and full dimensions more than 24 times");
        }
        if (term_count_ == 0) stretch_ = Divisor(inner_size);
        terms_[term_count_++] = {Divisor(inner_size), weight};
      }
      inner_size *= extents[axis];
      contiguous_stride = strides[axis] * extents[axis];
    }
  }

  GPUOPS_HOST_DEVICE int64_t offset(int64_t index) const {
    int64_t sum = index * step_;
    GPUOPS_ROLLED
    for (int i = 0; i < term_count_; ++i)
      sum += terms_[i].divisor.quotient(index) * terms_[i].weight;
    return sum;
  }

  // Takes `(first + i * stride) * step()` for each i, and makes those the offsets of these indices.
  // Both may have 32 bits if the whole array has.
  template <class Offset, int kCount>
  GPUOPS_HOST_DEVICE void add_terms(Offset first, int stride, Offset (&offsets)[kCount]) const {
    GPUOPS_ROLLED
    for (int term = 0; term < term_count_; ++term) {
      const auto& [divisor, weight] = terms_[term];
      GPUOPS_UNROLLED
      for (int i = 0; i < kCount; ++i) {
        const Offset index = first + static_cast<Offset>(i) * stride;
        const Offset quotient =
            sizeof(Offset) == 8 ? divisor.quotient(index) : divisor.narrow_quotient(index);
        offsets[i] += quotient * static_cast<Offset>(weight);
      }
    }
  }

  // From `index` on, this many offsets lie step() apart.
  GPUOPS_HOST_DEVICE int64_t stretch_from(int64_t index) const {
    return stretch_.value() - stretch_.remainder(index);
  }
  GPUOPS_HOST_DEVICE int64_t stretch() const { return stretch_.value(); }
  GPUOPS_HOST_DEVICE int64_t step() const { return step_; }

  GPUOPS_HOST_DEVICE bool is_linear() const { return term_count_ == 0; }
  GPUOPS_HOST_DEVICE bool is_identity() const { return term_count_ == 0 && step_ == 1; }
  GPUOPS_HOST_DEVICE bool is_constant() const { return term_count_ == 0 && step_ == 0; }
  // Whether an offset is the index modulo stretch().
  GPUOPS_HOST_DEVICE bool is_periodic() const {
    return term_count_ == 1 && step_ == 1 && terms_[0].weight == -stretch();
  }

 private:
  static constexpr int kMaxTerms = 24;

  struct Term {
    Divisor divisor;
    int64_t weight = 0;
  };

  int term_count_ = 0;
  int64_t step_ = 0;
  Divisor stretch_;
  Term terms_[kMaxTerms];
};

}  // namespace gpuops
