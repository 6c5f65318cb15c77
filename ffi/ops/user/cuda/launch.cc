#include "ops/user/launch.h"

#include <cuda_runtime_api.h>

#include <bit>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

#include "ops/user/cuda/library.h"
#include "ops/user/invocation.h"
#include "runtime/cuda/driver.h"
#include "runtime/cuda/nvshmem.h"
#include "runtime/cuda/status.h"
#include "runtime/error.h"
#include "runtime/memo.h"

namespace gpuops::user {
namespace {

// See `fewest_digits` in headers/parameters.cuh. Only a signed type has an odd number of them.
void check_ranges(const Attributes& parameters, ShapeView values, const std::string& entry) {
  for (size_t i = 0; i < values.size(); ++i) {
    const int64_t value = values[i];
    const size_t digits = find_variable(parameters, entry + "_digits_" + std::to_string(i)).size();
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
                is_cooperative || parameters.flag("syncs_grid"));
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

// Has the calls that share a cubin's variables take turns, whatever their threads and streams.
struct Turns {
  std::mutex mutex;
  cudaEvent_t last = nullptr;
};

Turns& turns_for(const Attributes& parameters) {
  static auto& all = *new Memo<void*, Turns*>;
  return *all.get(load_kernels(parameters), [] { return new Turns; });
}

void fill_constants(const Attributes& parameters, const Invocation& invocation, CudaStream stream) {
  const ShapeView indices = parameters.integers("constants");
  for (size_t i = 0; i < indices.size(); ++i) {
    const Buffer& operand = invocation.buffers.at(indices[i]);
    const std::string symbol(parameters.text("symbol_" + std::to_string(i)));
    const std::span<std::byte> variable = find_variable(parameters, symbol);
    const size_t bytes = operand.size() * operand.type.bytes;
    if (bytes > variable.size()) {
      throw std::invalid_argument("the constant " + symbol + " has " +
                                  std::to_string(variable.size()) + " bytes, but its operand " +
                                  std::to_string(bytes));
    }
    cuda::check(
        cudaMemcpyAsync(variable.data(), operand.data, bytes, cudaMemcpyDeviceToDevice, stream));
    if (bytes == variable.size()) continue;
    cuda::check(cudaMemsetAsync(variable.data() + bytes, 0, variable.size() - bytes, stream));
  }
}

}  // namespace

void Launch::prepare(const Attributes& parameters) { load_kernels(parameters); }

void Launch::run(CudaStream stream) const {
  launch(call_.parameters(), Invocation(call_), stream, false);
}

void LaunchWithConstants::run(CudaStream stream) const {
  const Attributes& parameters = call_.parameters();
  const Invocation invocation(call_);
  Turns& turns = turns_for(parameters);
  const std::scoped_lock lock(turns.mutex);
  if (turns.last == nullptr) {
    cuda::check(cudaEventCreateWithFlags(&turns.last, cudaEventDisableTiming));
  }
  cuda::check(cudaStreamWaitEvent(stream, turns.last));
  fill_constants(parameters, invocation, stream);
  launch(parameters, invocation, stream, false);
  cuda::check(cudaEventRecord(turns.last, stream));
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
