#include "ops/order/clip_solver.h"
#include "ops/order/cuda/regimes.h"
#include "ops/order/cuda/streamed.cuh"
#include "ops/order/quantile_solver.h"

namespace gpuops::cuda {

template <class Parameters>
void solve_streamed(const Statistic<Parameters>& op, CudaStream stream) {
  with_key_type(op.slices.codec.type(), [&]<class Key>(Key) { launch_groups<Key>(op, stream); });
}

template void solve_streamed(const Statistic<QuantileParameters>&, CudaStream);
template void solve_streamed(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
