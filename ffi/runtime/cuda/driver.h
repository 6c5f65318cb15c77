// For what the runtime cannot do. Linking the driver would make importing need one.
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "runtime/cuda/status.h"

namespace gpuops::cuda {

template <class Function, class... Arguments>
void call_driver(int version, const char* name, Arguments... arguments) {
  void* function = nullptr;
  int installed = 0;
  check(cudaDriverGetVersion(&installed));
  if (installed >= version)
    check(cudaGetDriverEntryPointByVersion(name, &function, version, cudaEnableDefault));
  if (function == nullptr) return check(cudaErrorCallRequiresNewerDriver);
  // The driver numbers its errors as the runtime does.
  check(reinterpret_cast<Function*>(function)(arguments...));
}

}  // namespace gpuops::cuda

// Calls a function of the driver as it was in that version of CUDA.
#define GPUOPS_DRIVER(version, name, ...) \
  gpuops::cuda::call_driver<decltype(name)>(version, #name, __VA_ARGS__)
