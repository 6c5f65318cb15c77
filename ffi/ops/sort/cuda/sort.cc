#include "ops/sort/cuda/regimes.h"

namespace gpuops {

void Sort::run(CudaStream stream) const {
  if (has_work() && !cuda::merge_sort(*this, stream)) cuda::radix_sort(*this, stream);
}

}  // namespace gpuops
