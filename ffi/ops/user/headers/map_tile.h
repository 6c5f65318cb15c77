#pragma once

#include "ops/user/headers/arguments.h"

namespace gpuops::user {

// What an elementwise kernel gets on the CPU. Its `data` has one tile of each buffer.
struct MapTile : Arguments {
  // The next tile of the operands that are read where they lie.
  struct Stream {
    const char* first;
    int bytes;
  } next[kMostBuffers];
  int streams;
};

}  // namespace gpuops::user
