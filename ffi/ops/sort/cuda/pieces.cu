#include "ops/sort/pieces.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kInFlight = 8, kEach = 4 * kInFlight;

// A warp has consecutive places, so that it seldom meets another piece.
template <class Bits>
__global__ void __launch_bounds__(kThreads) copy_pieces(const __grid_constant__ CopyPieces op) {
  const int64_t warp = (int64_t{blockIdx.x} * kThreads + threadIdx.x) / kWarp;
  CopyPieces::Cursor cursor(op);
#pragma unroll 1
  for (int done = 0; done < kEach; done += kInFlight) {
    const int64_t first = (warp * kEach + done) * kWarp + lane_index();
    Bits bits[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kWarp >= op.length) continue;
      bits[i] = __ldg(static_cast<const Bits*>(op.source) + cursor.source_of(first + i * kWarp));
    }
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      if (first + i * kWarp < op.length) static_cast<Bits*>(op.result)[first + i * kWarp] = bits[i];
    }
  }
}

}  // namespace
}  // namespace cuda

void CopyPieces::run(CudaStream stream) const {
  const auto blocks = ceil_div<int64_t>(length, cuda::kThreads * cuda::kEach);
  with_width(type, [&]<class Bits>(Bits) {
    cuda::launch(cuda::copy_pieces<Bits>, {blocks, cuda::kThreads}, stream, *this);
  });
}

}  // namespace gpuops
