#pragma once

#include "runtime/backends.h"
#include "runtime/call.h"
#include "slices/padding.h"

namespace gpuops {

// The number of elements outside center ± radius, along the dimensions that the result lacks.
struct Count {
  const Call& call;
  const Buffer& counts;
  Padding padding;

  explicit Count(const Call& call) : call(call), counts(call.result("counts")), padding(call) {}

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
