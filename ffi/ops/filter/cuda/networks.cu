#include "ops/filter/cuda/direct_medians.cuh"
#include "ops/filter/cuda/networks.h"
#include "ops/filter/cuda/tiled_medians.cuh"

namespace gpuops::cuda {

bool filter_by_network(const RankFilter& op, CudaStream stream) {
  if (op.codec.type().bytes == 8) {
    return filter_tiled_medians<uint64_t, TiledMedian<3>, TiledMedian<5>, TiledMedian<3, 3>>(
        op, stream);
  }
  return (!fills_square_tiles(op.input.volumes) && filter_direct_medians<3, 5, 7>(op, stream)) ||
         filter_tiled_medians<uint32_t, TiledMedian<3>, TiledMedian<5>, TiledMedian<7>,
                              TiledMedian<9>, TiledMedian<3, 3>, TiledMedian<5, 5>>(op, stream);
}

}  // namespace gpuops::cuda
