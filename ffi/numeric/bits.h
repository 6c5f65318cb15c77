// What nvcc lacks of <bit> on the device.
#pragma once

#include <bit>
#include <cstdint>

#include "numeric/portable.h"

namespace gpuops {

GPUOPS_HOST_DEVICE int bit_width(uint64_t value) {
#ifdef __CUDA_ARCH__
  return 64 - __clzll(value);
#else
  return static_cast<int>(std::bit_width(value));
#endif
}

GPUOPS_HOST_DEVICE int count_bits(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __popc(word);
#else
  return std::popcount(word);
#endif
}

// Of a word that is not 0.
GPUOPS_HOST_DEVICE int lowest_bit(uint32_t word) {
#ifdef __CUDA_ARCH__
  return __ffs(word) - 1;
#else
  return std::countr_zero(word);
#endif
}

// A word with its lowest `count` bits set, for a count from 0 to 32.
GPUOPS_HOST_DEVICE uint32_t low_bits(int count) {
  return static_cast<uint32_t>((uint64_t{1} << count) - 1);
}

// The place of the set bit that has `skipped` others before it.
GPUOPS_HOST_DEVICE int find_bit(uint32_t word, int skipped) {
  int place = 0;
  GPUOPS_UNROLLED
  for (int bits = 16; bits > 0; bits /= 2) {
    const int count = count_bits(word >> place & low_bits(bits));
    place += count <= skipped ? bits : 0;
    skipped -= count <= skipped ? count : 0;
  }
  return place;
}

}  // namespace gpuops
