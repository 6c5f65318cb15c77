#include "ops/nvshmem/nvshmem.h"

#include <cuda_runtime_api.h>

#include "runtime/cuda/nvshmem.h"
#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::nvshmem {

using cuda::check;
using cuda::Nvshmem;

void BarrierAll::run(CudaStream stream) const { Nvshmem().barrier_all(stream); }

void Read::run(CudaStream stream) const {
  const Buffer& y = call.result("y");
  const std::span<std::byte> buffer = Nvshmem().buffer(call.parameters().integer("buffer"));
  require(buffer.size() == static_cast<size_t>(y.size()) * y.type.bytes, "y has the wrong size");
  check(cudaMemcpyAsync(y.data, buffer.data(), buffer.size(), cudaMemcpyDeviceToDevice, stream));
}

}  // namespace gpuops::nvshmem
