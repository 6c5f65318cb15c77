#include "ops/order/statistic.h"

#include "ops/order/cuda/regimes.h"
#include "runtime/cuda/device.h"

namespace gpuops {

template <class Parameters, class Data>
void Statistic<Parameters, Data>::run(CudaStream stream) const {
  if (!has_work()) return;
  Statistic op = *this;
  // A Solver needs few passes over 8-bit keys.
  int64_t longest_held = (slices.codec.type().bytes == 1 ? 2 : 4) * kLongestHeldSlice;
  if constexpr (Parameters::kMayClip) {
    op.avoids_float64 = slices.codec.type().bytes <= 4 && cuda::has_slow_float64();
    if (parameters.counts_bytes()) longest_held = kLongestHeldSlice;
  } else if (!step.exists() && cuda::solve_in_strips(op, stream)) {
    return;
  }
  if (!step.exists() && slices.length <= longest_held && slices.have_small_offsets()) {
    if (cuda::solve_short(op, stream)) return;
    if constexpr (!Parameters::kMayClip) {
      if (cuda::solve_selected(op, stream)) return;
    }
    if (cuda::solve_merged(op, stream)) return;
  }
  cuda::solve_streamed(op, stream);
}

template void Statistic<QuantileParameters>::run(CudaStream) const;
template void Statistic<ClipParameters>::run(CudaStream) const;

}  // namespace gpuops
