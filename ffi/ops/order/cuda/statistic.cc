#include "ops/order/statistic.h"

#include "ops/order/cuda/regimes.h"

namespace gpuops {

template <class Parameters, class Data>
void Statistic<Parameters, Data>::run(CudaStream stream) const {
  if (!has_work()) return;
  if constexpr (!Parameters::kMayClip) {
    if (!step.exists() && cuda::solve_in_strips(*this, stream)) return;
  }
  if (!step.exists() && slices.length <= 2 * kLongestHeldSlice && slices.have_small_offsets()) {
    if (cuda::solve_short(*this, stream)) return;
    if constexpr (!Parameters::kMayClip) {
      if (cuda::solve_selected(*this, stream)) return;
    }
    if (cuda::solve_merged(*this, stream)) return;
  }
  cuda::solve_streamed(*this, stream);
}

template void Statistic<QuantileParameters>::run(CudaStream) const;
template void Statistic<ClipParameters>::run(CudaStream) const;

}  // namespace gpuops
