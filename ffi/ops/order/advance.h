#pragma once

#include <cstdint>

#include "ops/order/distributed_state.h"
#include "runtime/backends.h"
#include "runtime/call.h"
#include "runtime/error.h"

namespace gpuops {

// Moves each state on by the histograms of all devices, and tells whether it has more to do.
template <class Parameters>
struct Advance {
  Parameters parameters;
  HistogramShape shape;
  int64_t tasks;
  const DistributedState* before;
  const double* histograms;
  DistributedState* after;
  uint8_t* busy;

  Advance(const Call& call, Parameters (*decode)(const Call&, int64_t length))
      : parameters(decode(call, call.parameters().integer("length"))),
        shape{static_cast<int>(call.parameters().integer("bin_bits"))},
        tasks(product(call.kept_extents()) * parameters.tasks_per_slice()),
        before(checked<DistributedState>(call.operand("state"), 1)),
        histograms(checked<double>(call.operand("histograms"), shape.words())),
        after(checked<DistributedState>(call.result("state"), 1)),
        busy(checked<uint8_t>(call.result("busy"), 1)) {}

  GPUOPS_HOST_DEVICE void advance(int64_t task) const {
    DistributedState state = before[task];
    state.advance(parameters, task, shape, histograms + task * shape.words());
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
