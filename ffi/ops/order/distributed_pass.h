#pragma once

#include <cstdint>

#include "ops/order/distributed_state.h"
#include "ops/order/slices.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// One pass over this device's part of each slice, as the slice's states direct it.
struct DistributedPass {
  Slices slices;
  const DistributedState* states;
  Indexer state_of_slice;  // In bytes.
  int64_t tasks_per_slice;

  explicit DistributedPass(const Call& call) : DistributedPass(call, call.operand("state")) {}

  GPUOPS_HOST_DEVICE const DistributedState& state(int64_t slice, int64_t index) const {
    return states[state_of_slice.offset(slice) / sizeof(DistributedState) + index];
  }

 private:
  DistributedPass(const Call& call, const Buffer& bytes)
      : slices(call),
        states(static_cast<const DistributedState*>(bytes.data)),
        state_of_slice(call.kept_extents(), bytes.strides),
        tasks_per_slice(bytes.core_size() / sizeof(DistributedState)) {
    require(bytes.type.bytes == 1 && tasks_per_slice > 0, "the states must be bytes");
  }
};

}  // namespace gpuops
