#pragma once

#include <cstdint>

#include "ops/order/distributed_pass.h"
#include "runtime/backends.h"
#include "runtime/padding.h"

namespace gpuops {

// What each state wants to know of this device's part of its slice. A per-shard program adds these
// up over the devices, and hands the sums to Advance.
struct Histogram : DistributedPass {
  static constexpr int kMostBinBits = 11;

  Padding padding;
  HistogramShape shape;
  double* histograms;

  explicit Histogram(const Call& call)
      : DistributedPass(call),
        padding(call),
        shape{static_cast<int>(call.parameters().integer("bin_bits"))},
        histograms(static_cast<double*>(call.result("histograms").data)) {
    require(shape.bin_bits >= 2 && shape.bin_bits <= kMostBinBits &&
                call.result("histograms").type == kFloat64 &&
                call.result("histograms").size() == words(),
            "the histograms do not fit the states");
  }

  int64_t words() const { return slices.count * tasks_per_slice * shape.words(); }

  GPUOPS_HOST_DEVICE double* histogram(int64_t slice, int64_t index) const {
    return histograms + (slice * tasks_per_slice + index) * shape.words();
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
