// The loop of a generated kernel, as the handler plans it and both back ends walk it.
#pragma once

#include <cstdint>

#include "numeric/divisor.h"
#include "numeric/portable.h"
#include "ops/user/headers/arguments.h"

namespace gpuops::user {

inline constexpr int kMostDimensions = 8;
inline constexpr int kBlockThreads = 256;
inline constexpr int kWarpThreads = 32;

// A team that is larger than a warp has a block to itself.
GPUOPS_HOST_DEVICE constexpr int block_threads(int team) {
  return team > kWarpThreads ? team : kBlockThreads;
}

// Neighbouring elements along one dimension, the *packed* one. Each is a *lane*.
template <int kBuffers>
struct Pack {
  int lanes;
  int64_t offsets[kBuffers] = {};
};

struct Dimension {
  int64_t extent;
  // Where padding starts, in the device's memory. Null if there is none.
  const int64_t* valid_extent;
  // The lanes of a pack if this is the packed dimension, or else 1.
  int64_t step;
  Divisor steps;
  int64_t strides[kMostBuffers];

  // With `bits`, each 2^bits packs are interleaved, so that their lanes lie so far apart.
  template <int kBuffers>
  GPUOPS_HOST_DEVICE void advance(int64_t count, Pack<kBuffers>& pack, int bits = 0) const {
    const int64_t last = (1 << bits) - 1;
    const int64_t position = (count & ~last) * step + (count & last);
    const int64_t end = valid_extent == nullptr ? extent : *valid_extent;
    const int64_t left = (end - position + last) >> bits;
    if (left < step && left < pack.lanes) pack.lanes = left < 0 ? 0 : static_cast<int>(left);
    for (int i = 0; i < kBuffers; ++i) pack.offsets[i] += position * strides[i];
  }
};

// Some of the loop's dimensions, at least one.
struct Space {
  int rank;
  int64_t packs;
  Dimension dimensions[kMostDimensions];

  // Moves `pack` on by a row-major index into this space's packs. `bits` are the last dimension's.
  template <int kBuffers>
  GPUOPS_HOST_DEVICE void advance(int64_t index, Pack<kBuffers>& pack, int bits = 0) const {
    GPUOPS_ROLLED
    for (int axis = rank - 1; axis > 0; --axis) {
      const Divisor& steps = dimensions[axis].steps;
      const int64_t outer = steps.quotient(index);
      dimensions[axis].advance(index - outer * steps.value(), pack, bits);
      index = outer, bits = 0;
    }
    dimensions[0].advance(index, pack, bits);
  }
};

struct Loop {
  Arguments arguments;
  int64_t sizes[kMostBuffers];
  int64_t lane_strides[kMostBuffers];
  // The most lanes that any pack has.
  int lanes;
  bool reduces_lanes;
  // Of the kept packs: see Dimension::advance.
  int interleaving_bits;
  // A slice is reduced in parts of this many packs, each to a result of its own.
  int64_t part_packs;
  // The number of slices, and so the distance between one slice's results.
  int64_t slices;
  // In a CUDA block, how many threads share a part, and how far apart they are.
  int reducers;
  int reducer_spacing;
  // The number of tiles of the kept packs. A tile is a CUDA block's, and on the CPU one pack.
  Divisor tiles;
  Space kept;
  Space reduced;
};

}  // namespace gpuops::user
