#include "ops/nvshmem/nvshmem.h"

#include <cuda_runtime_api.h>

#include <array>
#include <stdexcept>
#include <string>

#include "runtime/cuda/nvshmem.h"
#include "runtime/cuda/status.h"
#include "runtime/error.h"

namespace gpuops::nvshmem {
namespace {

using cuda::check;
using cuda::Nvshmem;

// NVSHMEM needs a traced PE on the host. That also lets a wrong one be an error.
std::array<int64_t, 2> place_of(const Call& call, CudaStream stream) {
  if (call.operands("place").empty()) {
    return {call.parameters().integer("pe"), call.parameters().integer("offset")};
  }
  std::array<int32_t, 2> place{};
  check(cudaMemcpyAsync(place.data(), call.operand("place").data, sizeof(place),
                        cudaMemcpyDeviceToHost, stream));
  check(cudaStreamSynchronize(stream));
  return {place[0], place[1]};
}

}  // namespace

void BarrierAll::run(CudaStream stream) const { Nvshmem().barrier_all(stream); }

void Put::run(CudaStream stream) const {
  const auto [pe, offset] = place_of(call, stream);
  const int64_t last = call.parameters().integer("last_offset");
  if (offset < 0 || offset > last) {
    throw std::invalid_argument("offset must be from 0 to " + std::to_string(last) + ", but is " +
                                std::to_string(offset));
  }
  const Nvshmem nvshmem;
  const Buffer& x = call.operand("x");
  const std::span<std::byte> buffer = nvshmem.buffer(call.parameters().integer("buffer"));
  const size_t first = offset * call.parameters().integer("row_bytes");
  const size_t bytes = x.size() * x.type.bytes;
  require(first + bytes <= buffer.size(), "x does not fit into the buffer");
  nvshmem.put(buffer.subspan(first, bytes), x.data, pe, stream);
}

void Read::run(CudaStream stream) const {
  const Buffer& y = call.result("y");
  const std::span<std::byte> buffer = Nvshmem().buffer(call.parameters().integer("buffer"));
  require(buffer.size() == static_cast<size_t>(y.size()) * y.type.bytes, "y has the wrong size");
  check(cudaMemcpyAsync(y.data, buffer.data(), buffer.size(), cudaMemcpyDeviceToDevice, stream));
}

}  // namespace gpuops::nvshmem
