#pragma once

#include <cstdint>
#include <type_traits>

#include "numeric/interval.h"
#include "runtime/cuda/pack.cuh"

namespace gpuops::cuda {

// A byte for each lane of a pack: 1 if it is outside, else 0.
template <class Bits>
struct Flags {
  static constexpr int kWords = ceil_div(kLanes<Bits>, 4);

  uint32_t words[kWords];

  __device__ uint8_t operator[](int lane) const { return words[lane / 4] >> (lane % 4 * 8); }
  // For a lane that is still 0.
  __device__ void set(int lane, bool flag) { words[lane / 4] |= uint32_t{flag} << (lane % 4 * 8); }

  // Adds lane by lane, after which a lane is a count.
  __device__ void operator+=(Flags other) {
#pragma unroll
    for (int i = 0; i < kWords; ++i) words[i] += other.words[i];
  }

  __device__ int count() const {
    uint32_t merged = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) merged += words[i] << i;
    return __popc(merged);
  }

  // A bit for each lane. Each multiplication moves four bits to where they belong.
  __device__ uint32_t bits() const {
    uint32_t result = 0;
#pragma unroll
    for (int i = 0; i < kWords; ++i) result |= words[i] * 0x10204080 >> 28 << 4 * i;
    return result;
  }

  __device__ static Flags from_bits(uint32_t bits) {
    Flags flags;
#pragma unroll
    for (int i = 0; i < kWords; ++i) flags.words[i] = (bits >> 4 * i & 15) * 0x204081 & 0x01010101;
    return flags;
  }
};

// Each lane's interval.
template <class Bits>
struct PackBounds {
  Pack<Bits> low;
  Pack<Bits> high;

  __device__ static PackBounds filled(Interval<Bits> interval) {
    return {Pack<Bits>::filled(interval.low), Pack<Bits>::filled(interval.high)};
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
template <bool kMayBeFloat, class Bits>
__device__ uint32_t passing_lanes(OutsideTest<Bits> test, uint32_t word, uint32_t low,
                                  uint32_t high) {
  constexpr uint32_t kOnes = Pack<Bits>::kOnes;
  constexpr uint32_t kTop = Format<Bits>::kTopBit * kOnes;
  uint32_t negative_floats = 0;
  uint32_t spared = 0;
  if constexpr (kMayBeFloat) {
    constexpr uint32_t kSignOfEachLane = sizeof(Bits) == 1 ? 0xba98 : 0xbb99;
    constexpr uint32_t kZeros = 0x4444;
    negative_floats = pick_bytes(word, 0, test.format.is_float() ? kSignOfEachLane : kZeros);
    spared = (word & ~kTop) + (Format<Bits>::kLowBits - test.largest_flagged_magnitude) * kOnes;
  }
  // The keys in two parts. A borrow from the low bits stops at the top bit, which is raised.
  const uint32_t key_tops = word ^ (test.format.flip() * kOnes);
  const uint32_t raised = (word ^ negative_floats) | kTop;
  const uint32_t from_low = greater_or(key_tops, low, raised - (low & ~kTop));
  const uint32_t up_to_high = greater_or(high, key_tops, (high | kTop) + kTop - raised);
  return (from_low & up_to_high) | spared;
}

template <class Bits>
__device__ Flags<Bits> test_pack(OutsideTest<Bits> test, const Pack<Bits>& pack,
                                 const PackBounds<Bits>& bounds) {
  Flags<Bits> flags{};
  if constexpr (sizeof(Bits) >= 4) {
#pragma unroll
    for (int lane = 0; lane < kLanes<Bits>; ++lane) {
      flags.set(lane, test(pack[lane], bounds.low[lane], bounds.high[lane]));
    }
  } else {
    const auto passing = [&](int i, auto may_be_float) {
      return passing_lanes<decltype(may_be_float)::value>(test, pack.words[i], bounds.low.words[i],
                                                          bounds.high.words[i]);
    };
    const auto fill = [&](auto may_be_float) {
#pragma unroll
      for (int i = 0; i < Flags<Bits>::kWords; ++i) {
        if constexpr (sizeof(Bits) == 1) {
          flags.words[i] = ~passing(i, may_be_float) >> 7 & Pack<uint8_t>::kOnes;
        } else {
          constexpr uint32_t kTopsOfOddBytes = 0xfdb9;
          const uint32_t tops = pick_bytes(passing(2 * i, may_be_float),
                                           passing(2 * i + 1, may_be_float), kTopsOfOddBytes);
          flags.words[i] = ~tops & Pack<uint8_t>::kOnes;
        }
      }
    };
    sizeof(Bits) > 1 || test.format.is_float() ? fill(std::true_type{}) : fill(std::false_type{});
  }
  return flags;
}

}  // namespace gpuops::cuda
