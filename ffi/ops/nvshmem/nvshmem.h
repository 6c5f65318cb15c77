// NVSHMEM's operations on XLA's stream. A CUDA graph would replay them without their checks.
#pragma once

#include "runtime/backends.h"
#include "runtime/call.h"

namespace gpuops::nvshmem {

struct BarrierAll {
  static constexpr bool kStaysOutOfGraphs = true;
  explicit BarrierAll(const Call&) {}
  void run(CudaStream stream) const;
};

// Copies this PE's buffer into `y`.
struct Read {
  static constexpr bool kStaysOutOfGraphs = true;
  explicit Read(const Call& call) : call(call) {}
  void run(CudaStream stream) const;

  const Call& call;
};

}  // namespace gpuops::nvshmem
