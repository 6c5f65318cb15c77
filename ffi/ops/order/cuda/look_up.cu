#include "ops/order/look_up.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace {

__global__ void __launch_bounds__(cuda::kThreads) look_up(const __grid_constant__ LookUp op) {
  const int64_t slot = int64_t{blockIdx.x} * cuda::kThreads + threadIdx.x;
  if (slot < op.quantiles) op.answer(slot);
}

}  // namespace

void LookUp::run(CudaStream stream) const {
  cuda::launch(look_up, {ceil_div<int64_t>(quantiles, cuda::kThreads), cuda::kThreads}, stream,
               *this);
}

}  // namespace gpuops
