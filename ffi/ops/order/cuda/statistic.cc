#include "ops/order/statistic.h"

#include "ops/order/cuda/regimes.h"

namespace gpuops {

template <class Parameters>
void Statistic<Parameters>::run(CudaStream stream) const {
  if (slices.count == 0 || parameters.tasks_per_slice() == 0) return;
  const int64_t key_bytes =
      slices.length * with_key_type(slices.codec.type(), [](auto key) { return sizeof(key); });
  if (key_bytes <= cuda::kSortedBytes) return cuda::solve_short(*this, stream);
  if (key_bytes <= cuda::kStagedBytes) return cuda::solve_staged(*this, stream);
  cuda::solve_streamed(*this, stream);
}

template void Statistic<QuantileParameters>::run(CudaStream) const;
template void Statistic<ClipParameters>::run(CudaStream) const;

}  // namespace gpuops
