#pragma once

#include <cstdint>

#include "ops/outliers/listing.h"
#include "ops/outliers/predicate.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/workspace.h"
#include "slices/padding.h"

namespace gpuops {

// The count, indices and values of the elements outside center ± radius, in row-major order.
struct Select {
  // The CUDA kernel needs 8 bytes of workspace for each span, which is never shorter than this.
  static constexpr int64_t kShortestSpan = 2048;

  const Call& call;
  Padding padding;
  Listing listing;
  Workspace workspace;

  explicit Select(const Call& call) : call(call), padding(call), listing(call), workspace(call) {}

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
