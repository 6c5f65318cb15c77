#include "runtime/cuda/status.h"

#include <cuda_runtime_api.h>

#include <stdexcept>

namespace gpuops::cuda {
namespace {

std::string cure(cudaError_t status) {
  switch (status) {
    case cudaErrorInsufficientDriver:
    case cudaErrorCallRequiresNewerDriver:
    case cudaErrorUnsupportedPtxVersion:
      return " The NVIDIA driver is too old for this build, which uses CUDA " +
             std::to_string(major_version()) +
             (major_version() == 12 ? ". Upgrade it to release 555 or later."
                                    : ". Upgrade it, or install the build for CUDA 12, with "
                                      "CUDACXX set to such an nvcc and the cuda12 extra.");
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

int major_version() { return CUDART_VERSION / 1000; }

std::string explain(int status) {
  const auto error = static_cast<cudaError_t>(status);
  return std::string(cudaGetErrorName(error)) + ": " + cudaGetErrorString(error) + "." +
         cure(error);
}

void check(int status) {
  if (status != cudaSuccess) throw std::runtime_error(explain(status));
}

}  // namespace gpuops::cuda
