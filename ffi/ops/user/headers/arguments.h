#pragma once

#include <cstdint>

namespace gpuops::user {

inline constexpr int kMostBuffers = 32;
inline constexpr int kMostValues = 32;

// What a handler passes to any user's kernel.
struct Arguments {
  // The operands, and then the results.
  void* data[kMostBuffers];
  // The sizes, and then the static parameters. A float is the bits of a double.
  int64_t values[kMostValues];
};

}  // namespace gpuops::user
