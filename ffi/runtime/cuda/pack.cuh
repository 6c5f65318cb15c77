#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "numeric/portable.h"
#include "runtime/operand.h"

namespace gpuops::cuda {

inline constexpr int kPackBytes = 16;

template <class Bits>
inline constexpr int kLanes = kPackBytes / sizeof(Bits);

GPUOPS_HOST_DEVICE bool is_aligned(const void* pointer, size_t bytes) {
  return reinterpret_cast<uintptr_t>(pointer) % bytes == 0;
}

// The elements of one 16-byte access. Narrow elements share a register, each in its own *lane*.
// Index lanes with constants only, or the pack moves to local memory.
template <class Bits>
struct alignas(kPackBytes) Pack {
  using Word = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;
  static constexpr int kWords = kPackBytes / sizeof(Word);
  static constexpr int kLanesPerWord = sizeof(Word) / sizeof(Bits);
  // A one in every lane.
  static constexpr Word kOnes = ~Word{0} / static_cast<Bits>(~Bits{0});

  Word words[kWords];

  __device__ static Pack filled(Bits value) {
    Pack pack;
#pragma unroll
    for (Word& word : pack.words) word = value * kOnes;
    return pack;
  }

  template <class LaneValue>
  __device__ static Pack from_lanes(LaneValue value) {
    Pack pack{};
#pragma unroll
    for (int lane = 0; lane < kLanes<Bits>; ++lane) {
      pack.words[lane / kLanesPerWord] |= Word{static_cast<Bits>(value(lane))} << shift(lane);
    }
    return pack;
  }

  __device__ static Pack load(const Bits* aligned) {
    const uint4 raw = __ldg(reinterpret_cast<const uint4*>(aligned));
    Pack pack;
    memcpy(&pack, &raw, kPackBytes);
    return pack;
  }

  __device__ Bits operator[](int lane) const { return words[lane / kLanesPerWord] >> shift(lane); }

 private:
  __device__ static constexpr int shift(int lane) {
    return lane % kLanesPerWord * 8 * sizeof(Bits);
  }
};

// Whether an index is an offset, and its pack aligned.
GPUOPS_HOST_DEVICE bool is_plain(const Operand& x) {
  return x.indexer.is_identity() && is_aligned(x.data, kPackBytes);
}

// Loads the pack at `index` of an operand that may be broadcast or unaligned. Lanes from `size` on
// are zero. Out of line, since plain operands come here only at their very end.
template <class Bits>
__device__ __noinline__ Pack<Bits> load_irregular_pack(const Operand& x, int64_t index,
                                                       int64_t size) {
  const Bits* elements = x.elements<Bits>();
  if (x.indexer.step() == 1 && x.indexer.stretch_from(index) >= kLanes<Bits>) {
    const Bits* first = elements + x.indexer.offset(index);
    if (is_aligned(first, kPackBytes)) return Pack<Bits>::load(first);
    return Pack<Bits>::from_lanes([&](int lane) { return first[lane]; });
  }
  alignas(kPackBytes) Bits lanes[kLanes<Bits>] = {};
#pragma unroll 1
  for (int lane = 0; lane < kLanes<Bits> && index + lane < size; ++lane) {
    lanes[lane] = elements[x.indexer.offset(index + lane)];
  }
  Pack<Bits> pack;
  memcpy(&pack, lanes, kPackBytes);
  return pack;
}

}  // namespace gpuops::cuda
