// A block copies a few slices to shared memory, and a group of its warps solves each.
#include <algorithm>
#include <bit>

#include "ops/order/cuda/regimes.h"
#include "ops/order/cuda/staged_executor.cuh"
#include "runtime/cuda/device.h"

namespace gpuops::cuda {
namespace {

constexpr int kLargestBlock = 1024;
constexpr int kSmallestBlock = 256;
constexpr int kKeysPerThread = 32;

// Shared memory holds each warp group's Memory, then each one's bins, then each one's keys.
struct Layout {
  int group_size;
  int groups;
  int pitch;
  // Whether neighbouring threads copy from neighbouring slices, not from one.
  bool across;

  template <class Key>
  size_t bytes() const {
    return groups * (sizeof(typename StagedExecutor<Key>::Memory) +
                     kBinsPerThread * group_size * sizeof(uint32_t) + pitch * sizeof(Key));
  }
};

template <class Key, class Parameters>
__global__ void __launch_bounds__(kLargestBlock)
    solve(const __grid_constant__ Statistic<Parameters> op, Layout layout) {
  auto* memories = dynamic_shared<typename StagedExecutor<Key>::Memory>();
  auto* bins = reinterpret_cast<uint32_t*>(memories + layout.groups);
  auto* keys = reinterpret_cast<Key*>(bins + kBinsPerThread * blockDim.x);
  const int64_t first_slice = int64_t{blockIdx.x} * layout.groups;
  const int own = threadIdx.x / layout.group_size;
  const int copied = layout.across ? threadIdx.x % layout.groups : own;
  const int rank = layout.across ? threadIdx.x / layout.groups : threadIdx.x % layout.group_size;
  const ThreadRank thread{rank, layout.group_size};
  const bool copies = first_slice + copied < op.slices.count;

  if (copies) {
    SliceReader<Key>(op.slices, first_slice + copied)
        .stage(thread, keys + copied * layout.pitch, 1);
  }
  __syncthreads();
  if (first_slice + own < op.slices.count) {
    const KeyArray<Key> staged{keys + own * layout.pitch, static_cast<int>(op.slices.length),
                               static_cast<Key>(op.slices.codec.last_key())};
    StagedExecutor<Key> executor(op.slices.codec, staged, layout.group_size, memories[own],
                                 bins + own * kBinsPerThread * layout.group_size);
    Solver(executor, op.slices.codec).solve(op.parameters, first_slice + own);
  }
  if (!op.has_mask()) return;
  __syncthreads();
  if (copies) {
    SliceReader<Key>(op.slices, first_slice + copied)
        .write_mask(thread, memories[copied].state.clipper.kept(), op.mask);
  }
}

template <class Key>
Layout choose_layout(const Slices& slices, size_t shared_limit) {
  const auto length = static_cast<int>(slices.length);
  const int wanted = std::bit_ceil<unsigned>(ceil_div(length, kKeysPerThread));
  Layout layout{std::clamp(wanted, kWarp, int{WarpGroup::kLargest}), WarpGroup::kMostPerBlock,
                // Threads that copy across slices then write to different banks.
                round_up(length, kWarp) + kWarp / WarpGroup::kMostPerBlock,
                slices.are_interleaved()};
  while (layout.groups > 1 &&
         (layout.bytes<Key>() > shared_limit ||
          (!layout.across && layout.groups * layout.group_size > kSmallestBlock))) {
    layout.groups /= 2;
  }
  layout.group_size = std::min(layout.group_size, kLargestBlock / layout.groups);
  return layout;
}

}  // namespace

template <class Parameters>
void solve_staged(const Statistic<Parameters>& op, CudaStream stream) {
  with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    const auto kernel = solve<Key, Parameters>;
    const Layout layout = choose_layout<Key>(op.slices, allow_most_shared_memory(kernel));
    const int64_t blocks = ceil_div<int64_t>(op.slices.count, layout.groups);
    launch(kernel, {blocks, layout.groups * layout.group_size, layout.bytes<Key>()}, stream, op,
           layout);
  });
}

template void solve_staged(const Statistic<QuantileParameters>&, CudaStream);
template void solve_staged(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
