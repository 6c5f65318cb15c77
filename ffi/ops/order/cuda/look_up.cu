#include "ops/order/look_up.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops {

void QuantileRanks::run(CudaStream stream) const { cuda::answer_each(*this, quantiles_, stream); }
void LookUp::run(CudaStream stream) const { cuda::answer_each(*this, quantiles_, stream); }

}  // namespace gpuops
