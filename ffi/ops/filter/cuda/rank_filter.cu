#include "ops/filter/cuda/doubling.cuh"
#include "ops/filter/cuda/networks.h"
#include "ops/filter/cuda/rank_masks.cuh"
#include "ops/filter/cuda/sliding_ranks.cuh"
#include "ops/filter/cuda/small_windows.cuh"
#include "ops/filter/rank_filter.h"

namespace gpuops {

void RankFilter::run(CudaStream stream) const {
  using namespace cuda;
  if (input.volumes.elements() == 0 || filter_by_network(*this, stream)) return;
  const bool is_element = statistic == Statistic::kElement;
  with_key_type(codec.type(), [&]<class Key>(Key) {
    if (is_extreme_of_box() && taps() > 8)
      return filter_planned_tiles<Doubling<Key>>(*this, stream);
    if (taps() <= kLargestSmallWindow && footprint().cells() <= kLargestSharedWindow) {
      return is_element ? filter_planned_tiles<SmallWindows<Key, true>>(*this, stream)
                        : filter_planned_tiles<SmallWindows<Key, false>>(*this, stream);
    }
    if ((is_element || averages()) && footprint().is_box() && input.volumes.layers().size == 1) {
      return filter_planned_tiles<RankMasks<Key>>(*this, stream);
    }
    filter_planned_tiles<SlidingRanks<Key>>(*this, stream);
  });
}

}  // namespace gpuops
