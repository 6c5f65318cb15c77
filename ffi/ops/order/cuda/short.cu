// A thread sorts its slice in registers, and keeps it in shared memory, which can be indexed.
#include "ops/order/cuda/regimes.h"
#include "ops/order/cuda/short_reader.cuh"
#include "ops/order/cuda/sort_registers.cuh"
#include "ops/order/sorted.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {
namespace {

constexpr int kSorters = 128;
// There is a kernel for slices of up to each of these sizes, since the many registers of a longer
// one would slow the shorter ones down.
constexpr int kSmallBytes = 64, kMediumBytes = 256;

constexpr int resident_blocks_for(int bytes, bool may_clip) {
  return bytes == kSortedBytes ? 3 : bytes == kMediumBytes || may_clip ? 6 : 8;
}

template <int kLength, class Key>
__device__ void sort_padded(Key* column, int length) {
  Key keys[kLength];
#pragma unroll
  for (int i = 0; i < kLength; ++i) keys[i] = i < length ? column[i * kSorters] : ~Key{0};
  sort_registers(keys);
#pragma unroll
  for (int i = 0; i < kLength; ++i) {
    if (i < length) column[i * kSorters] = keys[i];
  }
}

// Uses the smallest network that is large enough.
template <class Key, int kLength, int kLongest>
__device__ void sort(Key* column, int length) {
  if constexpr (kLength < kLongest) {
    if (length > kLength) return sort<Key, 2 * kLength, kLongest>(column, length);
  }
  sort_padded<kLength>(column, length);
}

template <class Key, int kBytes, class Parameters>
__global__ void __launch_bounds__(kSorters, resident_blocks_for(kBytes, Parameters::kMayClip))
    solve(const __grid_constant__ Statistic<Parameters> op) {
  const int64_t slice = int64_t{blockIdx.x} * kSorters + threadIdx.x;
  if (slice >= op.slices.count) return;
  const auto longest = static_cast<int>(op.slices.length);
  Key* column = dynamic_shared<Key>() + threadIdx.x;
  auto* totals = reinterpret_cast<uint64_t*>(dynamic_shared<Key>() + longest * kSorters);
  const int length = ShortReader<Key>(op.slices, slice).template copy<kSorters>(column);
  constexpr int kLongest = kBytes / sizeof(Key);
  sort<Key, kBytes == kSortedBytes ? kLongest : kLongest / (kBytes == kSmallBytes ? 4 : 2),
       kLongest>(column, longest);
  const KeyRange kept = SortedSlice<Key, kSorters>(op.slices, column, length, totals + threadIdx.x)
                            .solve(op.parameters, slice);
  // The slice is still in the cache, in its own order.
  if (op.has_mask()) ShortReader<Key>(op.slices, slice).write_mask(kept, op.mask);
}

}  // namespace

template <class Parameters>
void solve_short(const Statistic<Parameters>& op, CudaStream stream) {
  with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    const int64_t blocks = ceil_div<int64_t>(op.slices.count, kSorters);
    const int64_t keys = key_bytes(op.slices);
    const auto kernel = keys <= kSmallBytes    ? solve<Key, kSmallBytes, Parameters>
                        : keys <= kMediumBytes ? solve<Key, kMediumBytes, Parameters>
                                               : solve<Key, kSortedBytes, Parameters>;
    const size_t bytes = sorted_bytes(op.slices);
    if (bytes > kMediumBytes) allow_most_shared_memory(kernel);
    launch(kernel, {blocks, kSorters, kSorters * bytes}, stream, op);
  });
}

template void solve_short(const Statistic<QuantileParameters>&, CudaStream);
template void solve_short(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
