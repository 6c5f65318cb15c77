#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "solver/pass.h"

namespace gpuops {

// The memory that an executor grants the Solver of each slice.
struct Budget {
  static constexpr int kMostTargets = 512;
  static constexpr int kLargestTable = 1024;

  int targets;  // The ranks that it can look for at once: a power of two.
  int bin_bits;
  int table;  // The keys that it can gather.
  // The keys that fit in all candidate buffers, on all devices.
  int64_t candidates = 0;
  // The keys that this device draws. Zero means not to sample.
  int64_t sample = 0;

  // Each window has at least 16 bins.
  static Budget within(int64_t ranks, int bin_bits, int table) {
    const auto most = std::min<int64_t>(kMostTargets, (int64_t{1} << bin_bits) / 16);
    return {static_cast<int>(std::bit_ceil<uint64_t>(std::min(ranks, most))), bin_bits, table};
  }

  // The more windows share the bins, the more of them pay off.
  static int bin_bits_for(int64_t ranks, int64_t length) {
    const auto affordable = std::clamp(bit_width(length) - 3, Counts::kFewestBinBits + 1, 14);
    return std::min(std::max(bit_width(ranks - 1) + 8, 11), affordable);
  }

  GPUOPS_HOST_DEVICE int counts() const { return Counts::kFirst + (1 << bin_bits); }
};

}  // namespace gpuops
