#include "ops/resample/cuda/squares.cuh"
#include "ops/resample/spread.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class Real, int kRank, int kOrder>
__global__ void __launch_bounds__(Squares::kThreads)
    spread(const __grid_constant__ Spread op, const __grid_constant__ Sampler<Real> sampler,
           Squares squares) {
  ThreadPoints<Real, kRank> points(op.points, squares);
  Real next = op.values.at<Real>(points.safe(0));
#pragma unroll 1
  for (int i = 0; i < points.kCount && points.exists(0); ++i, points.drop_first()) {
    const Real value = next;
    if (i + 1 < points.kCount) next = op.values.at<Real>(points.safe(1));
    op.spread<kOrder>(sampler, points.index(0), points.coordinates[0], value);
  }
}

}  // namespace
}  // namespace cuda

void Spread::run(CudaStream stream) const {
  const cuda::Squares squares(points);
  cuda::clear(result, pixel_count * values.type.bytes, stream);
  with_sampler([&]<class Real>(const Sampler<Real>& sampler) {
    points.how.with_constants([&](auto rank, auto order) {
      cuda::launch(cuda::spread<Real, rank, order>, {squares.count, squares.kThreads}, stream, *this,
                   sampler, squares);
    });
  });
}

}  // namespace gpuops
