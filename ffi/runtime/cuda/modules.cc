#include "runtime/cuda/modules.h"

#include <cuda_runtime_api.h>

#include <vector>

#include "runtime/cuda/driver.h"
#include "runtime/cuda/status.h"
#include "runtime/memo.h"

namespace gpuops::cuda {

template <class Visit>
void Module::for_each_kernel(Visit visit) {
  for (const Module* each = first_; each != nullptr; each = each->next_) {
    CUfunction known = nullptr;
    CUmodule module = nullptr;
    unsigned count = 0;
    check(cudaGetFuncBySymbol(&known, reinterpret_cast<const void*>(each->kernel_)));
    GPUOPS_DRIVER(12040, cuFuncGetModule, &module, known);
    GPUOPS_DRIVER(12040, cuModuleGetFunctionCount, &count, module);
    std::vector<CUfunction> kernels(count);
    GPUOPS_DRIVER(12040, cuModuleEnumerateFunctions, kernels.data(), count, module);
    for (CUfunction kernel : kernels) visit(kernel);
  }
}

void Module::load_all() {
  static auto& devices = *new Memo<int, bool>;
  int device = 0;
  check(cudaGetDevice(&device));
  devices.get(device, [] {
    for_each_kernel([](CUfunction kernel) { GPUOPS_DRIVER(12040, cuFuncLoad, kernel); });
    return true;
  });
}

int Module::unloaded_kernel_count() {
  int count = 0;
  for_each_kernel([&](CUfunction kernel) {
    CUfunctionLoadingState state{};
    GPUOPS_DRIVER(12040, cuFuncIsLoaded, &state, kernel);
    count += state != CU_FUNCTION_LOADING_STATE_LOADED;
  });
  return count;
}

}  // namespace gpuops::cuda
