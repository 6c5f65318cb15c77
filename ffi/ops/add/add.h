#pragma once

#include <cstdint>

#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// sum = a + b, element by element. Integers wrap.
struct Add {
  static constexpr const char* kName = "add_vectors";

  const void* a;
  const void* b;
  void* sum;
  DType type;
  int64_t size;

  explicit Add(const Call& call)
      : a(call.operand(0).data),
        b(call.operand(1).data),
        sum(call.result(0).data),
        type(call.result(0).type),
        size(call.result(0).size()) {
    for (const Buffer* term : {&call.operand(0), &call.operand(1)}) {
      require(term->type == type && term->size() == size, "a, b and their sum must have one type");
    }
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
