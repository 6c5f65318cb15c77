#pragma once

#include <cstdint>

#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// sum = a + b, element by element. Integers wrap.
struct Add {
  const void* a;
  const void* b;
  void* sum;
  DType type;
  int64_t size;

  explicit Add(const Call& call)
      : a(call.operand("a").data),
        b(call.operand("b").data),
        sum(call.result("sum").data),
        type(call.result("sum").type),
        size(call.result("sum").size()) {
    for (const Buffer* term : {&call.operand("a"), &call.operand("b")}) {
      require(term->type == type && term->size() == size, "a, b and their sum must have one type");
    }
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
