#include "ops/filter/ties.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops {
namespace cuda {
namespace {

// A warp at an edge is slow, and so should keep few others waiting.
constexpr int kBlock = 64;

template <class Bits>
__global__ void __launch_bounds__(kBlock, 16) sum_ties(const __grid_constant__ WindowTies op) {
  const int64_t offset = int64_t{blockIdx.x} * kBlock + threadIdx.x;
  if (offset < op.input.volumes.elements()) op.compute<Bits>(offset);
}

}  // namespace
}  // namespace cuda

void WindowTies::run(CudaStream stream) const {
  const int64_t blocks = ceil_div<int64_t>(input.volumes.elements(), cuda::kBlock);
  with_width(input.array.type, [&]<class Bits>(Bits) {
    cuda::launch(cuda::sum_ties<Bits>, {blocks, cuda::kBlock}, stream, *this);
  });
}

}  // namespace gpuops
