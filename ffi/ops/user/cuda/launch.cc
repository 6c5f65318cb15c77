#include "ops/user/launch.h"

#include <cuda_runtime_api.h>

#include <bit>
#include <memory>
#include <stdexcept>
#include <string>

#include "ops/user/cuda/library.h"
#include "ops/user/invocation.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvshmem.h"
#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::user {
namespace {

// See `digits` in headers/parameters.cuh. Only a signed type has an odd number of them.
void check_ranges(const Attributes& parameters, ShapeView values, const std::string& entry) {
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t value = values[i];
    const size_t digits = variable_bytes(parameters, entry + "_digits_" + std::to_string(i));
    const size_t needed = std::bit_width<uint64_t>(value < 0 ? ~value : value);
    if (needed <= digits && (value >= 0 || digits % 2 == 1)) continue;
    throw std::invalid_argument(std::string(parameters.text("label_" + std::to_string(i))) +
                                " is " + std::to_string(value) + ", which its parameter of type " +
                                (digits % 2 == 1 ? "int" : "uint") +
                                std::to_string(digits + digits % 2) + "_t cannot hold");
  }
}

void launch(const Attributes& parameters, const Invocation& invocation, CudaStream stream,
            bool is_cooperative) {
  // The sizes start with the launch shape.
  constexpr size_t kShapeSize = LaunchShape::extent;
  require(invocation.values.size() >= kShapeSize, "the launch shape is missing");
  const ShapeView all = invocation.values, values = all.subspan(kShapeSize);
  const Arguments arguments = as_arguments(invocation.buffers, values);
  check_ranges(parameters, values, invocation.entry);

  for (const int64_t index : parameters.integers("zeroed")) {
    const Buffer& buffer = invocation.buffers.at(index);
    if (buffer.size() == 0) continue;
    cuda::check(cudaMemsetAsync(buffer.data, 0, buffer.size() * buffer.type.bytes, stream));
  }
  launch_kernel(parameters, invocation.entry, all.first<kShapeSize>(), stream, &arguments,
                is_cooperative);
}

// XLA runs collectives on other streams. Were an earlier one to start first on a peer and second
// here, behind a kernel that fills the GPU and waits for that peer, neither would end.
void follow_all_streams(CudaStream stream) {
  CUcontext context = nullptr;
  GPUOPS_DRIVER(12050, cuCtxGetCurrent, &context);
  cudaEvent_t created = nullptr;
  cuda::check(cudaEventCreateWithFlags(&created, cudaEventDisableTiming));
  const std::unique_ptr<CUevent_st, decltype(&cudaEventDestroy)> event(created, cudaEventDestroy);
  GPUOPS_DRIVER(12050, cuCtxRecordEvent, context, event.get());
  cuda::check(cudaStreamWaitEvent(stream, event.get()));
}

}  // namespace

void Launch::prepare(const Attributes& parameters) { load_kernels(parameters); }

void Launch::run(CudaStream stream) const {
  launch(call_.parameters(), Invocation(call_), stream, false);
}

void NvshmemLaunch::prepare(const Attributes& parameters) {
  cuda::Nvshmem().adopt(load_kernels(parameters));
}

void NvshmemLaunch::run(CudaStream stream) const {
  const Attributes& parameters = call_.parameters();
  Invocation invocation(call_);
  const ShapeView numbers = parameters.integers("symmetric");
  for (size_t i = 0; i < numbers.size(); ++i) {
    if (numbers[i] != 0) invocation.buffers.at(i).data = cuda::Nvshmem().buffer(numbers[i]).data();
  }
  const bool waits = parameters.flag("waits");
  if (waits) follow_all_streams(stream);
  launch(parameters, invocation, stream, waits);
}

}  // namespace gpuops::user
