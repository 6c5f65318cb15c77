#pragma once

#include <string>
#include <vector>

#include "ops/user/headers/arguments.h"
#include "runtime/call.h"

namespace gpuops::user {

// What every call of a user's kernel has (jax_gpuops/_kernels/implementations.py).
struct Invocation {
  explicit Invocation(const Call& call);

  // The name of the kernel in its binary.
  std::string entry;
  // The operands, and then the results.
  std::vector<Buffer> buffers;
  // The sizes, and then the static parameters.
  std::vector<int64_t> values;
};

Arguments as_arguments(std::span<const Buffer> buffers, ShapeView values);

}  // namespace gpuops::user
