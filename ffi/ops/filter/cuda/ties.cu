#include "ops/filter/ties.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class Bits>
__global__ void __launch_bounds__(kThreads, 4) sum_ties(const __grid_constant__ WindowTies op) {
  const int64_t offset = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (offset < op.input.volumes.elements()) op.compute<Bits>(offset);
}

}  // namespace
}  // namespace cuda

void WindowTies::run(CudaStream stream) const {
  const int64_t blocks = ceil_div<int64_t>(input.volumes.elements(), cuda::kThreads);
  with_width(input.array.type, [&]<class Bits>(Bits) {
    cuda::launch(cuda::sum_ties<Bits>, {blocks, cuda::kThreads}, stream, *this);
  });
}

}  // namespace gpuops
