#pragma once

#include <cstdint>

#include "numeric/portable.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// A result that holds counts or indices: int32, uint32 or int64.
struct IndexArray {
  void* data = nullptr;
  bool wide = false;

  IndexArray() = default;

  IndexArray(const Buffer& buffer, int64_t largest)
      : data(buffer.data), wide(buffer.type.bytes == 8) {
    require(wide || buffer.type.bytes == 4, "counts and indices must have 32 or 64 bits");
    require(wide || largest <= (buffer.type.kind == Kind::kSigned ? INT32_MAX : UINT32_MAX),
            "int32 cannot count this many elements; turn on jax_enable_x64");
  }

  size_t bytes(int64_t count) const { return count * (wide ? 8 : 4); }

  GPUOPS_HOST_DEVICE IndexArray from(int64_t slot) const {
    IndexArray rest = *this;
    rest.data = static_cast<char*>(data) + slot * (wide ? 8 : 4);
    return rest;
  }

  GPUOPS_HOST_DEVICE int64_t load(int64_t slot) const {
    return wide ? static_cast<int64_t*>(data)[slot] : static_cast<uint32_t*>(data)[slot];
  }

  // Calls `body(elements)` with a typed pointer. A loop in `body` branches only once.
  template <class Body>
  GPUOPS_HOST_DEVICE void with_elements(Body body) const {
    wide ? body(static_cast<int64_t*>(data)) : body(static_cast<int32_t*>(data));
  }

  GPUOPS_HOST_DEVICE void store(int64_t slot, int64_t value) const {
    with_elements([&]<class Index>(Index* list) { list[slot] = static_cast<Index>(value); });
  }

  // Atomic.
  GPUOPS_HOST_DEVICE void add(int64_t slot, uint32_t amount) const {
    if (wide) {
      atomic_add(static_cast<unsigned long long*>(data) + slot, amount);
    } else {
      atomic_add(static_cast<uint32_t*>(data) + slot, amount);
    }
  }

 private:
  template <class T>
  GPUOPS_HOST_DEVICE static void atomic_add(T* counter, uint32_t amount) {
#ifdef __CUDA_ARCH__
    atomicAdd(counter, T{amount});
#else
    __atomic_fetch_add(counter, amount, __ATOMIC_RELAXED);
#endif
  }
};

}  // namespace gpuops
