#include "ops/order/statistics.h"

#include "ops/order/cuda/regimes.h"

namespace gpuops {

void Statistics::run(CudaStream stream) const {
  if (slices.count == 0 || question.tasks_per_slice() == 0) return;
  const int64_t key_bytes =
      slices.length * with_key_type(slices.codec.type(), [](auto key) { return sizeof(key); });
  if (key_bytes <= cuda::kSortedBytes) return cuda::solve_short(*this, stream);
  if (key_bytes <= cuda::kStagedBytes) return cuda::solve_staged(*this, stream);
  cuda::solve_streamed(*this, stream);
}

}  // namespace gpuops
