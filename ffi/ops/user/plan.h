#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/user/headers/loop.h"
#include "runtime/call.h"

namespace gpuops::user {

// A loop dimension of the call.
struct Axis {
  int64_t extent;
  bool is_reduced = false;
  const int64_t* valid_extent = nullptr;
};

struct Plan {
  // Merges neighbouring axes where it can, and chooses the packed one. No slice is cut into parts.
  Plan(std::span<const Axis> axes, std::span<const Buffer> buffers, ShapeView values, int lanes);

  // Interleaves each 2^bits packs, if those lie along the last kept dimension and that is long.
  void interleave(int bits);

  // Cuts each slice into about this many parts.
  void cut_slices(int64_t wanted);

  Loop loop{};
  int64_t parts = 1;
  // Whether the elements of a slice are neighbours in memory.
  bool reduces_innermost = false;
};

}  // namespace gpuops::user
