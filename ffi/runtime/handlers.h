#pragma once

#include <vector>

namespace gpuops {

// The XLA FFI entry points of one op.
struct Handlers {
  const char* name;
  void* cpu;
  void* cuda;  // Null in a CPU-only build.
};

std::vector<Handlers> all_handlers();

// The version of the FFI headers that the handlers were compiled against.
std::vector<int> ffi_version();

}  // namespace gpuops
