#pragma once

#include <cstddef>
#include <cstdint>

#include "common/call.h"
#include "common/error.h"

namespace gpuops {

// Scratch memory, which XLA allocates as a result that nothing reads. Its contents are arbitrary.
class Workspace {
 public:
  explicit Workspace(const Buffer& buffer)
      : next_(static_cast<std::byte*>(buffer.data)), left_(buffer.size() * buffer.type.bytes) {}

  template <class T>
  T* take(int64_t count) {
    const auto gap = static_cast<int64_t>(-reinterpret_cast<uintptr_t>(next_) % alignof(T));
    const int64_t bytes = gap + count * static_cast<int64_t>(sizeof(T));
    require(bytes <= left_, "the workspace is too small");
    T* taken = reinterpret_cast<T*>(next_ + gap);
    next_ += bytes;
    left_ -= bytes;
    return taken;
  }

 private:
  std::byte* next_;
  int64_t left_;
};

}  // namespace gpuops
