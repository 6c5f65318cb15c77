// Finds the intervals of many slices in float32 arithmetic.
//
// Rounding the float64 bound inward to float32 nearly always gives what one float32 addition with
// directed rounding does. Where that cannot be shown, a slice takes the definition instead.
#pragma once

#include <cstdint>
#include <type_traits>

#include "numeric/key_codec.h"
#include "ops/outliers/cuda/pack_test.cuh"
#include "ops/outliers/predicate.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

template <class Bits>
__device__ __noinline__ Bounds<Bits> defined_bounds(const Predicate& predicate, int64_t slice) {
  return Bounds<Bits>::of(Format<Bits>(predicate.x.type), predicate.interval<Bits>(slice));
}

template <class Bits>
class QuickBounds {
 public:
  static constexpr int kCount = 4;

  static bool suit(const Predicate& predicate) {
    const auto is_narrow = [](const Operand& bound) {
      return bound.indexer.is_constant() || bound.type.bytes <= 4;
    };
    return sizeof(Bits) < 8 && is_narrow(predicate.center) && is_narrow(predicate.radius);
  }

  __device__ explicit QuickBounds(const Predicate& predicate)
      : predicate_(predicate), center_(predicate.center), radius_(predicate.radius) {}

  // Returns a bit for each that is in doubt.
  __device__ uint32_t find(const int64_t (&slices)[kCount], Bounds<Bits> (&bounds)[kCount]) const {
    if (predicate_.has_keys) {
      Interval<Bits> keys[kCount];
      each([&](int i) { keys[i] = predicate_.given_keys<Bits>(slices[i]); });
      each([&](int i) { bounds[i] = Bounds<Bits>::of(Format<Bits>(predicate_.x.type), keys[i]); });
      return 0;
    }
    float centers[kCount], radii[kCount], lower[kCount], upper[kCount];
    uint32_t doubts = center_.load(slices, centers) | radius_.load(slices, radii);
    const auto doubt = [&](int i, bool is_sure) { doubts |= uint32_t{!is_sure} << i; };
    if (center_.is_rounded || radius_.is_rounded) {
      each([&](int i) {
        doubt(i, floor_of_sum(centers[i], radii[i], center_.rest + radius_.rest, upper[i]) &
                     floor_of_sum(-centers[i], radii[i], radius_.rest - center_.rest, lower[i]));
        lower[i] = -lower[i];
      });
    } else {
      each([&](int i) {
        lower[i] = __fsub_ru(centers[i], radii[i]);
        upper[i] = __fadd_rd(centers[i], radii[i]);
        // A term that is lost in float64 would still move these by a step.
        const float small = fminf(fabsf(centers[i]), fabsf(radii[i]));
        doubt(i, small == 0 || !(small * 0x1p50f < fmaxf(fabsf(centers[i]), fabsf(radii[i]))));
      });
    }
    with_format<Bits>(predicate_.x.type, [&](Format<Bits> format) {
      each([&](int i) {
        if (Bounds<Bits>::are_floats(format)) {
          bounds[i] = Bounds<Bits>::between(format, lower[i], upper[i]);
          return;
        }
        const auto keys = format.is_float() ? floats_between(format, lower[i], upper[i])
                                            : integers_between(format, lower[i], upper[i]);
        bounds[i] = {keys.low, keys.high};
        doubt(i, !is_rounded_integer(format, lower[i]) & !is_rounded_integer(format, upper[i]));
      });
    });
    if (predicate_.flag_nan) {
      const auto none = Bounds<Bits>::of(Format<Bits>(predicate_.x.type), Interval<Bits>::empty());
      each([&](int i) {
        if (isnan(lower[i]) || isnan(upper[i])) bounds[i] = none;
      });
    }
    return doubts;
  }

 private:
  template <class Body>
  __device__ static void each(Body body) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) body(i);
  }

  // Whether the dtype has integers near this value that float32 lacks.
  template <class Own>
  __device__ static bool is_rounded_integer(Format<Own> format, float value) {
    return sizeof(Own) == 4 && !format.is_float() && fabsf(value) >= 0x1p24f &&
           fabsf(value) <= 0x1p32f;
  }

  // A center or a radius. A constant may need a second float for the rest.
  struct Bound {
    const Operand& operand;
    float constant = 0;
    float rest = 0;
    bool is_rounded = false;
    bool is_constant = operand.indexer.is_constant();
    bool is_compact = operand.indexer.is_identity();

    __device__ explicit Bound(const Operand& own) : operand(own) {
      if (!is_constant) return;
      const double value = operand.number(0).to_double();
      constant = static_cast<float>(value);
      // A large integer may have been rounded on its way to float64 too.
      is_rounded = fabs(value) < kInfinity && (constant != value || fabsf(constant) >= 0x1p53f);
      if (is_rounded) rest = static_cast<float>(value - constant);
    }

    __device__ uint32_t load(const int64_t (&slices)[kCount], float (&values)[kCount]) const {
      if (is_constant) return each([&](int i) { values[i] = constant; }), 0;
      uint32_t doubts = 0;
      with_width_for<uint32_t>(operand.type, [&]<class Own>(Own) {
        Own bits[kCount];
        const Own* all = operand.elements<Own>();
        if (is_compact) {
          each([&](int i) { bits[i] = __ldg(all + slices[i]); });
        } else {
          each([&](int i) { bits[i] = __ldg(all + operand.indexer.offset(slices[i])); });
        }
        with_format<Own>(operand.type, [&](Format<Own> format) {
          each([&](int i) {
            values[i] = format.to_float(bits[i]);
            doubts |= uint32_t{is_rounded_integer(format, values[i])} << i;
          });
        });
      });
      return doubts;
    }
  };

  // Of a + b + rest. Returns whether every sum within the error of these floats has the same.
  __device__ static bool floor_of_sum(float a, float b, float rest, float& floor) {
    const float sum = a + b;
    const float of_b = sum - a;
    const float missing = (a - (sum - of_b)) + (b - of_b) + rest;
    const float error = fmaf(fabsf(a) + fabsf(b), 0x1p-44f, 0x1p-146f);
    floor = __fadd_rd(sum, missing - error);
    return floor == __fadd_rd(sum, missing + error);
  }

  __device__ static Interval<Bits> integers_between(Format<Bits> format, float lower, float upper) {
    using Wide = std::conditional_t<sizeof(Bits) == 4, int64_t, int32_t>;
    constexpr Wide kLastKey = Format<Bits>::kAllBits;
    constexpr float kFar = 4.0f * Format<Bits>::kTopBit;
    const Wide zero = format.flip();
    // fmaxf and fminf drop a NaN, which leaves that end open.
    const Wide low =
        max(static_cast<Wide>(ceilf(fminf(fmaxf(lower, -kFar), kFar))) + zero, Wide{0});
    const Wide high =
        min(static_cast<Wide>(floorf(fmaxf(fminf(upper, kFar), -kFar))) + zero, kLastKey);
    if (low > high) return Interval<Bits>::empty();
    return {static_cast<Bits>(low), static_cast<Bits>(high)};
  }

  const Predicate& predicate_;
  Bound center_;
  Bound radius_;
};

// Fills a block's table.
template <class Bits, class Entries>
__device__ void find_bounds(const Predicate& predicate, bool is_quick, const Entries& all,
                            Bounds<Bits>* table) {
  constexpr int kFew = 32;
  if (threadIdx.x >= all.count) return;
  if constexpr (sizeof(Bits) < 8) {
    using Quick = QuickBounds<Bits>;
    if (is_quick && all.count > kFew) {
      const auto fetch = [&, entry = static_cast<int>(threadIdx.x) * kWarp](const Operand& bound) {
        if (entry >= all.count || !bound.indexer.is_identity()) return;
        prefetch(bound.elements<char>() + all.slice(entry) * bound.type.bytes);
      };
      fetch(predicate.center), fetch(predicate.radius);
      const Quick quick(predicate);
#pragma unroll 1
      for (int first = threadIdx.x; first < all.count; first += Quick::kCount * kThreads) {
        int64_t slices[Quick::kCount];
        Bounds<Bits> bounds[Quick::kCount];
#pragma unroll
        for (int i = 0; i < Quick::kCount; ++i)
          slices[i] = all.slice(min(first + i * kThreads, all.count - 1));
        uint32_t doubts = quick.find(slices, bounds);
#pragma unroll
        for (int i = 0; i < Quick::kCount; ++i) {
          if (first + i * kThreads < all.count) table[first + i * kThreads] = bounds[i];
        }
#pragma unroll 1
        for (; doubts != 0; doubts &= doubts - 1) {
          const int own = first + (__ffs(doubts) - 1) * kThreads;
          if (own < all.count) table[own] = defined_bounds<Bits>(predicate, all.slice(own));
        }
      }
      return;
    }
  }
#pragma unroll 1
  for (int entry = threadIdx.x; entry < all.count; entry += kThreads) {
    table[entry] = defined_bounds<Bits>(predicate, all.slice(entry));
  }
}

}  // namespace gpuops::cuda
