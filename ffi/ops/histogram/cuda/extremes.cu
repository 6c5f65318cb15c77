#include <cuda/atomic>

#include "ops/histogram/cuda/slice_part.cuh"
#include "ops/histogram/extremes.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/zeroing.cuh"

namespace gpuops {
namespace cuda {
namespace {

template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    find_extremes(const __grid_constant__ Extremes op, int parts,
                  const __grid_constant__ Zeroing zeroing) {
  auto wait_for_zeros = zeroing.start();
  const SlicePart<Key> part(op.slices, blockIdx.x, parts);
  __syncthreads();
  Key least = 0;
  Key greatest = 0;
  part.for_each_batch([&](const KeyBatch<Key>& batch) {
#pragma unroll
    for (int lane = 0; lane < batch.kLanes; ++lane)
      op.add(batch.keys[lane], batch.has(lane), least, greatest);
  });
  least = max_of_lanes(least, kWarp);
  greatest = max_of_lanes(greatest, kWarp);
  wait_for_zeros();
  if (lane_index() >= 2) return;
  Key& result = static_cast<Key*>(op.results)[2 * part.slice + lane_index()];
  ::cuda::atomic_ref<Key, ::cuda::thread_scope_device>(result).fetch_max(
      lane_index() == 0 ? least : greatest, ::cuda::memory_order_relaxed);
}

}  // namespace
}  // namespace cuda

void Extremes::run(CudaStream stream) const {
  if (slices.count == 0) return;
  with_key_type(slices.codec.type(), [&]<class Key>(Key) {
    const auto kernel = cuda::find_extremes<Key>;
    const int threads = cuda::block_for(slices.length / cuda::KeyBatch<Key>::kLanes);
    const int64_t resident = cuda::resident_blocks(kernel, threads, 0);
    const int parts = cuda::parts_for(slices, resident);
    cuda::LaunchShape shape{slices.count * parts, threads};
    const cuda::Zeroing zeroing(results, 2 * slices.count * sizeof(Key), shape, 1, resident,
                                stream);
    cuda::launch(kernel, shape, stream, *this, parts, zeroing);
  });
}

}  // namespace gpuops
