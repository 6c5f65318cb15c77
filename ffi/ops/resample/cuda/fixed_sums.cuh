// Each pixel's sum in fixed point, so that the order of the atomics cannot matter. A first pass
// over the points finds each pixel's greatest term, its *scale*. Then one pass adds each digit.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <limits>

#include "numeric/bits.h"
#include "numeric/scaled.h"
#include "ops/resample/spread.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

template <class Real>
class FixedSums {
 public:
  static constexpr int kDigits = sizeof(Real) / 4;

  // The pass for the scales is -1.
  int digit = -1;

  FixedSums(const Spread& op, CudaStream stream)
      : result_(static_cast<Real*>(op.result)), count_(op.pixel_count) {
    // A cell has room for all taps of all points of an image.
    const int64_t points = op.points.count / std::max<int64_t>(op.image_count, 1);
    digit_bits_ = 62 - bit_width(points) - op.points.how.rank * bit_width(op.points.how.order);
    Workspace memory = op.workspace;
    cells_ = memory.take<unsigned long long>(kDigits * count_);
    scales_ = memory.take<uint32_t>(count_);
    clear(cells_, count_ * (kDigits * sizeof(*cells_) + sizeof(*scales_)), stream);
  }

  // What this pass makes of a term. Beside an infinity, it counts those of each sign.
  __device__ uint64_t cell(int64_t offset, Real term) const {
    if (digit < 0) return scale_of(term);
    const uint32_t scale = __ldg(scales_ + offset);
    if (scale >= kInfinite) return scale_of(term) < kInfinite ? 0 : term > 0 ? 1 : kNegative;
    Real units = scaled(term, digit_bits_ - exponent_of(scale));
    if (kDigits > 1 && digit > 0) units = scaled(units - rint(units), digit_bits_);
    return llrint(units);
  }

  __device__ uint64_t combined(uint64_t a, uint64_t b) const {
    return digit < 0 ? max(a, b) : a + b;
  }

  // Shared memory has quick atomics for 32 bits alone.
  __device__ void add_in_shared(uint64_t* target, uint64_t own) const {
    auto* halves = reinterpret_cast<uint32_t*>(target);
    const auto low = static_cast<uint32_t>(own);
    if (digit < 0) return static_cast<void>(atomicMax(halves, low));
    const uint32_t high = (own + atomicAdd(halves, low)) >> 32;
    if (high != 0) atomicAdd(halves + 1, high);
  }

  __device__ void add(int64_t offset, uint64_t own) const {
    if (digit < 0)
      return static_cast<void>(atomicMax(scales_ + offset, static_cast<uint32_t>(own)));
    atomicAdd(cells_ + digit * count_ + offset, own);
  }

  __device__ void operator()(int64_t offset, Real term) const { add(offset, cell(offset, term)); }

  // Writes a pixel.
  __device__ void answer(int64_t offset) const {
    const uint32_t scale = scales_[offset];
    const uint64_t first = cells_[offset];
    auto sum = static_cast<Real>(static_cast<int64_t>(first));
    if constexpr (kDigits > 1) {
      sum += scaled<Real>(static_cast<int64_t>(cells_[count_ + offset]), -digit_bits_);
    }
    using Limits = std::numeric_limits<Real>;
    const bool is_nan = scale > kInfinite || (first >= kNegative && first % kNegative != 0);
    result_[offset] = scale < kInfinite   ? scaled(sum, exponent_of(scale) - digit_bits_)
                      : is_nan            ? Limits::quiet_NaN()
                      : first < kNegative ? Limits::infinity()
                                          : -Limits::infinity();
  }

 private:
  // A scale is the first 32 bits of a magnitude.
  static constexpr int kMantissaBits = sizeof(Real) == 8 ? 20 : 23;
  static constexpr int kBias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr uint32_t kInfinite = (2 * kBias + 1) << kMantissaBits;
  static constexpr uint64_t kNegative = uint64_t{1} << 32;

  __device__ static uint32_t scale_of(Real term) {
    if constexpr (sizeof(Real) == 8) {
      return __double2hiint(term) & INT32_MAX;
    } else {
      return __float_as_uint(term) & INT32_MAX;
    }
  }

  // Of a power of two above all terms.
  __device__ static int exponent_of(uint32_t scale) {
    return static_cast<int>(scale >> kMantissaBits) + 1 - kBias;
  }

  Real* result_;
  int64_t count_;
  int digit_bits_;
  unsigned long long* cells_;
  uint32_t* scales_;
};

}  // namespace gpuops::cuda
