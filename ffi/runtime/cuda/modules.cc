#include "runtime/cuda/modules.h"

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <vector>

#include "runtime/cuda/status.h"
#include "runtime/memo.h"

namespace gpuops::cuda {
namespace {

// The runtime cannot list a module's kernels, and linking the driver would make importing need one.
template <class Function, class... Arguments>
void call_driver(const char* name, Arguments... arguments) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12040, cudaEnableDefault));
  if (function == nullptr) return check(cudaErrorCallRequiresNewerDriver);
  // The driver numbers its errors as the runtime does.
  check(reinterpret_cast<Function*>(function)(arguments...));
}

#define GPUOPS_DRIVER(name, ...) call_driver<decltype(name)>(#name, __VA_ARGS__)

}  // namespace

template <class Visit>
void Module::for_each_kernel(Visit visit) {
  for (const Module* each = first_; each != nullptr; each = each->next_) {
    CUfunction known = nullptr;
    CUmodule module = nullptr;
    unsigned count = 0;
    check(cudaGetFuncBySymbol(&known, reinterpret_cast<const void*>(each->kernel_)));
    GPUOPS_DRIVER(cuFuncGetModule, &module, known);
    GPUOPS_DRIVER(cuModuleGetFunctionCount, &count, module);
    std::vector<CUfunction> kernels(count);
    GPUOPS_DRIVER(cuModuleEnumerateFunctions, kernels.data(), count, module);
    for (CUfunction kernel : kernels) visit(kernel);
  }
}

void Module::load_all() {
  static auto& devices = *new Memo<int, bool>;
  int device = 0;
  check(cudaGetDevice(&device));
  devices.get(device, [] {
    for_each_kernel([](CUfunction kernel) { GPUOPS_DRIVER(cuFuncLoad, kernel); });
    return true;
  });
}

int Module::unloaded_kernel_count() {
  int count = 0;
  for_each_kernel([&](CUfunction kernel) {
    CUfunctionLoadingState state{};
    GPUOPS_DRIVER(cuFuncIsLoaded, &state, kernel);
    count += state != CU_FUNCTION_LOADING_STATE_LOADED;
  });
  return count;
}

}  // namespace gpuops::cuda
