#include "ops/resample/cuda/squares.cuh"
#include "ops/resample/spread.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class Real>
__global__ void __launch_bounds__(Squares::kThreads, 4)
    spread(const __grid_constant__ Spread op, const __grid_constant__ Sampler<Real> sampler,
           Squares squares) {
  // An atomic costs more for each sector than a load, so a warp is still more compact.
  ThreadPoints<Real, 8> points(op.points, squares);
  Real values[points.kMost] = {};
  points.load(op.values, true, [&](int i) -> Real& { return values[i]; });
#pragma unroll 1
  for (; points.exists(0); points.drop_first()) {
    op.spread(sampler, points.index(0), points.coordinates[0], values[0]);
#pragma unroll
    for (int i = 1; i < points.kMost; ++i) values[i - 1] = values[i];
  }
}

}  // namespace
}  // namespace cuda

void Spread::run(CudaStream stream) const {
  const cuda::Squares squares(points);
  cuda::clear(result, pixel_count * values.type.bytes, stream);
  with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    cuda::launch(cuda::spread<Real>, {squares.count, squares.kThreads}, stream, *this, sampler,
                 squares);
  });
}

}  // namespace gpuops
