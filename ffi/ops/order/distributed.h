// The steps of Statistics on slices that are spread over devices.
// jax_gpuops/_ops/order/statistics.py calls Histogram and Advance in a loop, with an all-reduce
// between them.
#pragma once

#include <cstdint>

#include "ops/order/distributed_state.h"
#include "ops/order/slices.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/shard.h"

namespace gpuops {

// One pass over this device's part of each slice. The operands are x and the states.
struct DistributedPass {
  Slices slices;
  const DistributedState* states;
  Indexer state_of_slice;  // In bytes.
  int64_t tasks_per_slice;

  explicit DistributedPass(const Call& call)
      : slices(call),
        states(static_cast<const DistributedState*>(call.operand(1).data)),
        state_of_slice(call.kept_extents(), call.operand(1).strides),
        tasks_per_slice(call.operand(1).core_size / sizeof(DistributedState)) {
    require(call.operand(1).type.bytes == 1 && tasks_per_slice > 0, "the states must be bytes");
  }

  GPUOPS_HOST_DEVICE const DistributedState& state(int64_t slice, int64_t index) const {
    return states[state_of_slice.offset(slice) / sizeof(DistributedState) + index];
  }
};

// What each state wants to know, written to the first of its slice's cells. The others are zero.
struct Histogram : DistributedPass {
  static constexpr const char* kName = "statistics_tally";

  Shard shard;
  HistogramShape shape;
  double* histograms;
  int64_t histogram_bytes;
  Indexer histogram_of_slice;

  explicit Histogram(const Call& call)
      : DistributedPass(call),
        shard(call),
        shape{static_cast<int>(call.attributes().integer("bin_bits"))},
        histograms(static_cast<double*>(call.result(0).data)),
        histogram_bytes(call.result(0).size() * sizeof(double)),
        histogram_of_slice(call.kept_extents(), call.result(0).strides) {
    require(shape.bin_bits >= 2 && shape.bin_bits <= kMostBinBits &&
                call.result(0).type == kFloat64 &&
                call.result(0).core_size == tasks_per_slice * shape.words(),
            "the histograms do not fit the states");
  }

  static constexpr int kMostBinBits = 11;

  GPUOPS_HOST_DEVICE double* histogram(int64_t slice, int64_t index) const {
    return histograms + histogram_of_slice.offset(slice) + index * shape.words();
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// The mask of a sigma clip whose states are done.
struct ClipMask : DistributedPass {
  static constexpr const char* kName = "statistics_mask";

  uint8_t* mask;

  explicit ClipMask(const Call& call)
      : DistributedPass(call), mask(static_cast<uint8_t*>(call.result(0).data)) {
    require(call.result(0).size() == product(call.loop()), "the mask must have the loop shape");
  }

  GPUOPS_HOST_DEVICE KeyRange kept(int64_t slice) const { return state(slice, 0).ordering().kept; }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;
};

// Moves each state on. The last operands are the states and their summed histograms, and the last
// results the new states and whether each has more to do.
struct Advance {
  static constexpr const char* kName = "statistics_advance";

  Question question;
  HistogramShape shape;
  int64_t tasks;
  const DistributedState* before;
  const double* histograms;
  DistributedState* after;
  uint8_t* busy;

  explicit Advance(const Call& call)
      : question(call, call.attributes().integer("length")),
        shape{static_cast<int>(call.attributes().integer("bin_bits"))},
        tasks(product(call.loop()) * question.tasks_per_slice()),
        before(checked<DistributedState>(call.operand(call.operands().size() - 2), 1)),
        histograms(checked<double>(call.operands().back(), shape.words())),
        after(checked<DistributedState>(call.result(call.results().size() - 2), 1)),
        busy(checked<uint8_t>(call.results().back(), 1)) {}

  GPUOPS_HOST_DEVICE void advance(int64_t task) const {
    DistributedState state = before[task];
    state.advance(question, task, shape, histograms + task * shape.words());
    after[task] = state;
    busy[task] = !state.is_done();
  }

  void run(const ThreadPool& pool) const;
  void run(CudaStream stream) const;

 private:
  template <class T>
  T* checked(const Buffer& buffer, int64_t per_task) const {
    require(buffer.size() * buffer.type.bytes == tasks * per_task * static_cast<int64_t>(sizeof(T)),
            "a buffer does not fit the states");
    return static_cast<T*>(buffer.data);
  }
};

}  // namespace gpuops
