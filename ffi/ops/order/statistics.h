#pragma once

#include <cstdint>

#include "ops/order/question.h"
#include "ops/order/slices.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/workspace.h"

namespace gpuops {

// Quantiles, mad_std or a sigma clip of slices that this device holds whole.
struct Statistics {
  static constexpr const char* kName = "statistics";
  // Up to this length a slice's keys are staged in fast memory, and no workspace is used. Beyond
  // it the kernels make do with whatever they are given.
  static constexpr int64_t kLongestStaged = 8192;

  Slices slices;
  Question question;
  uint8_t* mask = nullptr;
  Workspace workspace;

  explicit Statistics(const Call& call)
      : slices(call), question(call, slices.length), workspace(call.results().back()) {
    if (question.statistic != Statistic::kSigmaClip) return;
    const Buffer& flags = call.result(call.results().size() - 2);
    require(flags.size() == product(call.loop()), "the mask must have the loop shape");
    mask = static_cast<uint8_t*>(flags.data);
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

}  // namespace gpuops
