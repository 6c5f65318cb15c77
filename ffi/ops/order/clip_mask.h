#pragma once

#include <cstdint>

#include "ops/order/distributed_pass.h"
#include "runtime/backends.h"

namespace gpuops {

// The mask of a sigma clip whose states are done.
struct ClipMask : DistributedPass {
  uint8_t* mask;

  explicit ClipMask(const Call& call) : DistributedPass(call), mask(mask_of(call)) {}

  GPUOPS_HOST_DEVICE KeyRange kept(int64_t slice) const { return state(slice, 0).ordering().kept; }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
