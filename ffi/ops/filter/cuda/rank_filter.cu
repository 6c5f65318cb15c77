#include "ops/filter/cuda/direct_medians.cuh"
#include "ops/filter/cuda/doubling.cuh"
#include "ops/filter/cuda/rank_masks.cuh"
#include "ops/filter/cuda/small_windows.cuh"
#include "ops/filter/cuda/square_medians.cuh"
#include "ops/filter/rank_filter.h"

namespace gpuops {

void RankFilter::run(CudaStream stream) const {
  using namespace cuda;
  if (input.planes.elements() == 0) return;
  const int area = input.planes.area();
  with_key_type(codec.type(), [&]<class Key>(Key) {
    if (is_extreme() && area > 8) return filter_planned_tiles<Doubling<Key>>(*this, stream);
    if constexpr (sizeof(Key) == 4) {
      if (!fills_square_tiles(input.planes) && filter_direct_medians<3, 5, 7>(*this, stream))
        return;
      if (filter_square_medians<Key, 3, 5, 7, 9>(*this, stream)) return;
    } else {
      if (filter_square_medians<Key, 3, 5>(*this, stream)) return;
    }
    if (area > kLargestSmallWindow) return filter_planned_tiles<RankMasks<Key>>(*this, stream);
    if (averages) return filter_planned_tiles<SmallWindows<Key, true>>(*this, stream);
    filter_planned_tiles<SmallWindows<Key, false>>(*this, stream);
  });
}

}  // namespace gpuops
