#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <type_traits>

#include "numeric/interval.h"
#include "slices/cuda/pack.cuh"

namespace gpuops::cuda {

inline constexpr uint32_t kEachByte = 0x01010101;

template <class Bits>
using FlagBytes = Pack<uint8_t, kLanes<Bits>>;

// For each lane of a pack, whether it is outside: as a byte of 0 or 1, and as a bit. The compiler
// drops whichever is not used.
template <class Bits>
struct Flags {
  FlagBytes<Bits> bytes;
  uint32_t bits;
};

// An interval as a table holds it. Floats of 16 and 32 bits stay floats, for the GPU to compare.
template <class Bits>
struct alignas(2 * sizeof(Bits)) Bounds {
  Bits low;
  Bits high;

  __device__ static bool are_floats(Format<Bits> format) {
    return (sizeof(Bits) == 2 || sizeof(Bits) == 4) && format.is_float();
  }

  __device__ static Bounds of(Format<Bits> format, Interval<Bits> keys) {
    if (!are_floats(format)) return {keys.low, keys.high};
    return {format.from_key(keys.low), format.from_key(keys.high)};
  }

  // For those that are floats.
  __device__ static Bounds between(Format<Bits> format, float lower, float upper) {
    if constexpr (sizeof(Bits) != 2) {
      return {static_cast<Bits>(__float_as_uint(lower)), static_cast<Bits>(__float_as_uint(upper))};
    } else if (format.mantissa_bits() == kBFloat16.mantissa_bits) {
      return {__bfloat16_as_ushort(__float2bfloat16_ru(lower)),
              __bfloat16_as_ushort(__float2bfloat16_rd(upper))};
    } else {
      return {__half_as_ushort(__float2half_ru(lower)), __half_as_ushort(__float2half_rd(upper))};
    }
  }
};

// Those of each lane.
template <class Bits>
struct PackBounds {
  Pack<Bits> low;
  Pack<Bits> high;

  __device__ static PackBounds filled(Bounds<Bits> own) {
    return {Pack<Bits>::filled(own.low), Pack<Bits>::filled(own.high)};
  }

  __device__ static PackBounds unzipped(const Pack<Bounds<Bits>, kLanes<Bits>>& pairs) {
    PackBounds own;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (sizeof(Bits) == 8) {
        own.low.words[i] = pairs.words[i / 2 * 4 + i % 2];
        own.high.words[i] = pairs.words[i / 2 * 4 + i % 2 + 2];
      } else {
        constexpr uint32_t kEven = sizeof(Bits) == 1 ? 0x6420 : sizeof(Bits) == 2 ? 0x5410 : 0x3210;
        const uint32_t a = pairs.words[2 * i];
        const uint32_t b = pairs.words[2 * i + 1];
        own.low.words[i] = __byte_perm(a, b, kEven);
        own.high.words[i] = __byte_perm(a, b, kEven + sizeof(Bits) * 0x1111);
      }
    }
    return own;
  }
};

// Each bit is that of `a` where `a` and `b` differ, and else that of `tie`. The compiler would make
// three instructions of this.
__device__ inline uint32_t greater_or(uint32_t a, uint32_t b, uint32_t tie) {
  constexpr int kTruthTable = (0xf0 & ~0xcc) | (~(0xf0 ^ 0xcc) & 0xaa);
  asm("lop3.b32 %0, %1, %2, %0, %3;" : "+r"(tie) : "r"(a), "r"(b), "n"(kTruthTable));
  return tie;
}

// Like __byte_perm, but a selector from 8 up fills its byte with the top bit of the one it picks.
__device__ inline uint32_t pick_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  asm("prmt.b32 %0, %0, %1, %2;" : "+r"(low) : "r"(high), "r"(selectors));
  return low;
}

// OutsideTest on all the narrow lanes of a register at once. A lane's top bit is clear if it is
// outside. The integer units barely keep up with memory, so each instruction here counts.
template <bool kIsFloat8, class Bits>
__device__ uint32_t passing_lanes(OutsideTest<Bits> test, uint32_t word, uint32_t low,
                                  uint32_t high) {
  constexpr uint32_t kOnes = ~0u / Format<Bits>::kAllBits;
  constexpr uint32_t kTop = Format<Bits>::kTopBit * kOnes;
  uint32_t negative_floats = 0;
  uint32_t spared = 0;
  if constexpr (kIsFloat8) {
    constexpr uint32_t kSignOfEachByte = 0xba98;
    negative_floats = pick_bytes(word, 0, kSignOfEachByte);
    spared = (word & ~kTop) + (Format<Bits>::kLowBits - test.largest_flagged_magnitude) * kOnes;
  }
  // The keys in two parts. A borrow from the low bits stops at the top bit, which is raised.
  const uint32_t key_tops = word ^ (test.format.flip() * kOnes);
  const uint32_t raised = (word ^ negative_floats) | kTop;
  const uint32_t from_low = greater_or(key_tops, low, raised - (low & ~kTop));
  const uint32_t up_to_high = greater_or(high, key_tops, (high | kTop) + kTop - raised);
  return (from_low & up_to_high) | spared;
}

// The same for a Pair of 16-bit floats.
template <class Pair>
__device__ uint32_t passing_pair(bool flag_nan, uint32_t word, uint32_t low, uint32_t high) {
  const auto pair = [](uint32_t own) { return *reinterpret_cast<const Pair*>(&own); };
  return flag_nan ? __hge2_mask(pair(word), pair(low)) & __hle2_mask(pair(word), pair(high))
                  : __hgeu2_mask(pair(word), pair(low)) & __hleu2_mask(pair(word), pair(high));
}

template <class Bits, class IsOutside>
__device__ Flags<Bits> test_wide_lanes(IsOutside is_outside, const Pack<Bits>& pack,
                                       const PackBounds<Bits>& bounds) {
  Flags<Bits> flags{};
#pragma unroll
  for (int lane = 0; lane < kLanes<Bits>; ++lane) {
    if (!is_outside(pack[lane], bounds.low[lane], bounds.high[lane])) continue;
    flags.bytes.words[0] += 1u << 8 * lane;
    flags.bits += 1u << lane;
  }
  return flags;
}

template <class Bits, class Passing>
__device__ Flags<Bits> test_narrow_lanes(Passing passing_in, const Pack<Bits>& pack,
                                         const PackBounds<Bits>& bounds) {
  const auto passing = [&](int i) {
    return passing_in(pack.words[i], bounds.low.words[i], bounds.high.words[i]);
  };
  Flags<Bits> flags{};
#pragma unroll
  for (int i = 0; i < flags.bytes.kWords; ++i) {
    if constexpr (sizeof(Bits) == 1) {
      flags.bytes.words[i] = ~passing(i) >> 7 & kEachByte;
    } else {
      constexpr uint32_t kTopsOfOddBytes = 0xfdb9;
      flags.bytes.words[i] =
          ~pick_bytes(passing(2 * i), passing(2 * i + 1), kTopsOfOddBytes) & kEachByte;
    }
  }
  // Each multiplication gathers the flags of two words in its top byte.
  const auto eight = [&](int i) {
    return (flags.bytes.words[i] + 16 * flags.bytes.words[i + 1]) * 0x01020408;
  };
  flags.bits = eight(0) >> 24;
  if constexpr (sizeof(Bits) == 1) flags.bits = __byte_perm(eight(0), eight(2), 0x0073) & 0xffff;
  return flags;
}

template <class Bits>
__device__ Flags<Bits> test_pack(OutsideTest<Bits> outside, const Pack<Bits>& pack,
                                 const PackBounds<Bits>& bounds) {
  if constexpr (sizeof(Bits) == 8) {
    return test_wide_lanes(outside, pack, bounds);
  } else if constexpr (sizeof(Bits) == 4) {
    const auto as_floats = [&](bool flag_nan) {
      const auto is_outside = [=](Bits x, Bits low, Bits high) {
        const float value = __uint_as_float(x);
        return flag_nan ? !(value >= __uint_as_float(low) && value <= __uint_as_float(high))
                        : value < __uint_as_float(low) || value > __uint_as_float(high);
      };
      return test_wide_lanes(is_outside, pack, bounds);
    };
    if (outside.format.is_float()) return outside.flags_nan() ? as_floats(true) : as_floats(false);
    const auto is_outside = [flip = outside.format.flip()](Bits x, Bits low, Bits high) {
      return (x ^ flip) < low || (x ^ flip) > high;
    };
    return test_wide_lanes(is_outside, pack, bounds);
  } else {
    const auto by = [&](auto passing, auto option) {
      return test_narrow_lanes([=](auto... words) { return passing(option, words...); }, pack,
                               bounds);
    };
    if (!outside.format.is_float()) return by(passing_lanes<false, Bits>, outside);
    if constexpr (sizeof(Bits) == 1) {
      return by(passing_lanes<true, Bits>, outside);
    } else {
      const auto as = [&](auto passing) {
        return outside.flags_nan() ? by(passing, true) : by(passing, false);
      };
      return outside.format.mantissa_bits() == kBFloat16.mantissa_bits
                 ? as(passing_pair<__nv_bfloat162>)
                 : as(passing_pair<__half2>);
    }
  }
}

}  // namespace gpuops::cuda
