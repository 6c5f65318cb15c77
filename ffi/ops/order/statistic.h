#pragma once

#include <cstdint>

#include "ops/order/clip_parameters.h"
#include "ops/order/quantile_parameters.h"
#include "ops/order/slices.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/workspace.h"

namespace gpuops {

// Up to this length a slice's keys are staged in fast memory, and no workspace is used. Beyond it
// the kernels make do with whatever they are given.
inline constexpr int64_t kLongestStagedSlice = 8192;

// Quantiles, mad_std or a sigma clip of slices that this device holds whole.
template <class Parameters>
struct Statistic {
  Slices slices;
  Parameters parameters;
  uint8_t* mask = nullptr;
  Workspace workspace;

  Statistic(const Call& call, Parameters (*decode)(const Call&, int64_t length))
      : slices(call), parameters(decode(call, slices.length)), workspace(call) {
    if constexpr (Parameters::kMayClip) {
      if (parameters.clips) mask = mask_of(call);
    }
  }

  GPUOPS_HOST_DEVICE bool has_mask() const { return Parameters::kMayClip && mask != nullptr; }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
