#include "ops/user/cuda/library.h"

#include <cuda_runtime_api.h>

#include <algorithm>
#include <limits>
#include <stdexcept>
#include <utility>
#include <vector>

#include "runtime/cuda/device.h"
#include "runtime/cuda/status.h"
#include "runtime/memo.h"

namespace gpuops::user {
namespace {

using cuda::check;
using cuda::device_attribute;

// A cubin runs on its own compute capability, and on the later minor ones.
std::string_view cubin_for(const Attributes& parameters) {
  const int own = 10 * device_attribute(cudaDevAttrComputeCapabilityMajor) +
                  device_attribute(cudaDevAttrComputeCapabilityMinor);
  int64_t best = 0;
  for (const int64_t each : parameters.integers("architectures")) {
    if (each / 10 == own / 10 && each <= own) best = std::max(best, each);
  }
  if (best != 0) return parameters.text("binary_" + std::to_string(best));
  throw std::invalid_argument("the kernel was compiled for other GPUs. Export it again with " +
                              std::to_string(own) + " in JAX_GPUOPS_CUDA_ARCHITECTURES.");
}

cudaLibrary_t load(int device, const Attributes& parameters) {
  // CUDA may read it again later.
  const auto* cubin = new std::string(cubin_for(parameters));
  cudaLibrary_t library = nullptr;
  const cudaError_t status =
      cudaLibraryLoadData(&library, cubin->data(), nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (status != cudaSuccess) delete cubin;
  check(status);

  unsigned count = 0;
  check(cudaLibraryGetKernelCount(&count, library));
  std::vector<cudaKernel_t> kernels(count);
  check(cudaLibraryEnumerateKernels(kernels.data(), count, library));
  for (cudaKernel_t kernel : kernels) {
    // Asking for these makes CUDA load it now.
    cudaFuncAttributes attributes{};
    check(cudaFuncGetAttributes(&attributes, kernel));
    const int shared = device_attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) -
                       static_cast<int>(attributes.sharedSizeBytes);
    check(cudaKernelSetAttributeForDevice(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          shared, device));
  }
  return library;
}

cudaLibrary_t loaded(const Attributes& parameters) {
  static auto& libraries = *new Memo<std::pair<int, std::string>, cudaLibrary_t>;
  int device = 0;
  check(cudaGetDevice(&device));
  return libraries.get({device, std::string(parameters.text("digest"))},
                       [&] { return load(device, parameters); });
}

const void* find_kernel(const Attributes& parameters, const std::string& name) {
  cudaKernel_t kernel = nullptr;
  check(cudaLibraryGetKernel(&kernel, loaded(parameters), name.c_str()));
  return kernel;
}

std::string listed(ShapeView extents) {
  return "(" + std::to_string(extents[0]) + ", " + std::to_string(extents[1]) + ", " +
         std::to_string(extents[2]) + ")";
}

}  // namespace

void* load_kernels(const Attributes& parameters) {
  find_kernel(parameters, std::string(parameters.text("entry")));
  return loaded(parameters);
}

void launch_kernel(const Attributes& parameters, const std::string& name, LaunchShape shape,
                   CudaStream stream, const void* parameter, bool is_cooperative) {
  const void* kernel = find_kernel(parameters, name);
  const ShapeView grid = shape.first(3), block = shape.subspan(3, 3);
  if (std::ranges::count(grid, 0) != 0) return;
  const auto as_dim3 = [](ShapeView extents) { return dim3(extents[0], extents[1], extents[2]); };
  void* arguments[] = {const_cast<void*>(parameter)};
  cudaError_t (*launch)(const void*, dim3, dim3, void**, size_t, cudaStream_t) = cudaLaunchKernel;
  if (is_cooperative) launch = cudaLaunchCooperativeKernel;
  const cudaError_t status =
      std::ranges::max(shape) > std::numeric_limits<int>::max()
          ? cudaErrorInvalidConfiguration
          : launch(kernel, as_dim3(grid), as_dim3(block), arguments, shape[6], stream);
  if (status == cudaSuccess) return;
  throw std::invalid_argument("CUDA refuses to launch " + name + " with a grid of " + listed(grid) +
                              ", blocks of " + listed(block) + " and " + std::to_string(shape[6]) +
                              " bytes of dynamic shared memory. " + cuda::explain(status));
}

std::span<std::byte> find_variable(const Attributes& parameters, const std::string& name) {
  void* first = nullptr;
  size_t bytes = 0;
  check(cudaLibraryGetGlobal(&first, &bytes, loaded(parameters), name.c_str()));
  return {static_cast<std::byte*>(first), bytes};
}

}  // namespace gpuops::user
