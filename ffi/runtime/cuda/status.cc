#include "runtime/cuda/status.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace gpuops::cuda {
namespace {

std::string cure(cudaError_t status) {
  const std::string version = std::to_string(CUDART_VERSION / 1000);
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion:
      return " The NVIDIA driver is too old for this build, which uses CUDA " + version +
             ". Upgrade the driver, or reinstall jax_gpuops from source with CUDACXX set to the "
             "nvcc of a CUDA release that the driver supports.";
    case cudaErrorNoKernelImageForDevice:
    case cudaErrorInvalidDeviceFunction:
      return " This build holds code for " GPUOPS_CUDA_ARCHITECTURES
             " only. Reinstall jax_gpuops from source with CUDAARCHS set to this GPU's compute "
             "capability, such as CUDAARCHS=75.";
    default:
      return "";
  }
}

}  // namespace

std::string explain(int status) {
  const auto error = static_cast<cudaError_t>(status);
  return std::string(cudaGetErrorName(error)) + ": " + cudaGetErrorString(error) + "." +
         cure(error);
}

void check(int status) {
  if (status != cudaSuccess) throw std::runtime_error(explain(status));
}

}  // namespace gpuops::cuda
