#pragma once

#include <stdexcept>
#include <string>

namespace gpuops {

// Ops report failure by throwing. handler.cc turns every exception into an FFI error.
inline void require(bool condition, const char* problem) {
  if (!condition) throw std::invalid_argument(problem);
}

}  // namespace gpuops
