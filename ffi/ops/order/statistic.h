#pragma once

#include <cstdint>

#include "ops/order/clip_parameters.h"
#include "ops/order/quantile_parameters.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/workspace.h"
#include "slices/slices.h"
#include "solver/sample_size.h"
#include "solver/step.h"

namespace gpuops {

// Up to this length a slice's keys are held in fast memory, and no workspace is used. Beyond it
// the kernels make do with whatever they are given.
inline constexpr int64_t kLongestHeldSlice = 8192;

// Quantiles, mad_std or a sigma clip of slices that this device holds whole, or else one Step of
// them.
template <class Parameters, class Data = Slices>
struct Statistic {
  Parameters parameters;
  Data slices;
  Workspace workspace;
  Step step;
  // Whether to use NarrowSums and NarrowDeviations.
  bool avoids_float64 = false;

  Statistic(const Call& call, const Parameters& parameters, const Data& slices, bool is_step)
      : parameters(parameters),
        slices(slices),
        workspace(call),
        step(is_step ? Step(call, slices.count) : Step()) {}

  bool has_work() const { return slices.count > 0 && parameters.ranks() > 0; }

  // Takes the keys that fit in a slice's candidate buffers on this device. A pass fetches `spacing`
  // elements for each that it uses.
  void plan_candidates(Budget& budget, int64_t capacity, int64_t spacing, bool may_sample) const {
    const int64_t devices = step.devices();
    if (parameters.is_weighted()) return;
    budget.candidates = capacity * devices;
    if (!may_sample) return;
    const SampleSize size(slices.length * devices, parameters.brackets(), spacing);
    budget.sample = ceil_div(size.within(budget.candidates), devices);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
