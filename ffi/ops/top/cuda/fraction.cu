#include "ops/top/fraction.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops {

void FractionToCount::run(CudaStream stream) const { cuda::answer_each(*this, count, stream); }

}  // namespace gpuops
