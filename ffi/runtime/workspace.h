#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// Scratch memory, which XLA allocates as a result that nothing reads. Its contents are arbitrary.
class Workspace {
 public:
  Workspace() = default;
  explicit Workspace(const Call& call) : Workspace(call.result("workspace")) {}

  // How many more of T it can hold.
  template <class T>
  int64_t capacity_for() const {
    return std::max<int64_t>(left_ - gap_before<T>(), 0) / static_cast<int64_t>(sizeof(T));
  }

  template <class T>
  T* take(int64_t count) {
    const int64_t gap = count == 0 ? 0 : gap_before<T>();
    const int64_t bytes = gap + count * static_cast<int64_t>(sizeof(T));
    require(bytes <= left_, "the workspace is too small");
    T* taken = reinterpret_cast<T*>(next_ + gap);
    next_ += bytes;
    left_ -= bytes;
    return taken;
  }

 private:
  explicit Workspace(const Buffer& buffer)
      : next_(static_cast<std::byte*>(buffer.data)), left_(buffer.size() * buffer.type.bytes) {}

  template <class T>
  int64_t gap_before() const {
    return static_cast<int64_t>(-reinterpret_cast<uintptr_t>(next_) % alignof(T));
  }

  std::byte* next_ = nullptr;
  int64_t left_ = 0;
};

}  // namespace gpuops
