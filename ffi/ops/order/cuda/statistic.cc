#include "ops/order/statistic.h"

#include "ops/order/cuda/regimes.h"

namespace gpuops {

template <class Parameters, class Data>
void Statistic<Parameters, Data>::run(CudaStream stream) const {
  if (!has_work()) return;
  if (!step.exists()) {
    if (cuda::sorted_bytes(slices) <= cuda::kSortedBytes) return cuda::solve_short(*this, stream);
    if (cuda::key_bytes(slices) <= cuda::kStagedBytes && cuda::solve_staged(*this, stream)) return;
  }
  cuda::solve_streamed(*this, stream);
}

template void Statistic<QuantileParameters>::run(CudaStream) const;
template void Statistic<ClipParameters>::run(CudaStream) const;

}  // namespace gpuops
