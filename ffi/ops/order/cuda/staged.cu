// A block copies a few slices to shared memory, and a crew of its warps solves each.
#include <algorithm>
#include <bit>

#include "ops/order/cuda/executor.cuh"
#include "ops/order/cuda/regimes.h"
#include "runtime/cuda/device.cuh"

namespace gpuops::cuda {
namespace {

constexpr int kLargestBlock = 1024;
constexpr int kSmallestBlock = 256;
constexpr int kKeysPerThread = 32;

template <class Key>
using StagedTeam = Team<Key, false>;

// Shared memory holds each crew's Memory, then each one's bins, then each one's keys.
struct Layout {
  int crew_size;
  int crews;
  int pitch;
  // Whether neighbouring threads copy from neighbouring slices, not from one.
  bool across;

  template <class Key>
  size_t bytes() const {
    return crews * (sizeof(typename StagedTeam<Key>::Memory) +
                    kBinsPerThread * crew_size * sizeof(uint32_t) + pitch * sizeof(Key));
  }
};

template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    solve(const __grid_constant__ Statistics op, Layout layout) {
  auto* memories = dynamic_shared<typename StagedTeam<Key>::Memory>();
  auto* bins = reinterpret_cast<uint32_t*>(memories + layout.crews);
  auto* keys = reinterpret_cast<Key*>(bins + kBinsPerThread * blockDim.x);
  const int64_t first_slice = int64_t{blockIdx.x} * layout.crews;
  const int own = threadIdx.x / layout.crew_size;
  const int copied = layout.across ? threadIdx.x % layout.crews : own;
  const int thread = layout.across ? threadIdx.x / layout.crews : threadIdx.x % layout.crew_size;
  const Seat seat{thread, layout.crew_size};
  const bool copies = first_slice + copied < op.slices.count;

  if (copies) {
    SliceReader<Key>(op.slices, first_slice + copied).stage(seat, keys + copied * layout.pitch, 1);
  }
  __syncthreads();
  if (first_slice + own < op.slices.count) {
    const KeyArray<Key> staged{keys + own * layout.pitch, static_cast<int>(op.slices.length),
                               static_cast<Key>(op.slices.scale.last_key())};
    StagedTeam<Key> team(op.slices.scale, staged, layout.crew_size, memories[own],
                         bins + own * kBinsPerThread * layout.crew_size, 1);
    Solver(team, op.question, first_slice + own).solve();
  }
  if (op.mask == nullptr) return;
  __syncthreads();
  if (copies) {
    SliceReader<Key>(op.slices, first_slice + copied)
        .write_mask(seat, memories[copied].notes.clipper.kept(), op.mask);
  }
}

template <class Key>
Layout choose_layout(const Slices& slices, size_t shared_limit) {
  const auto length = static_cast<int>(slices.length);
  const int wanted = std::bit_ceil<unsigned>(ceil_div(length, kKeysPerThread));
  Layout layout{std::clamp(wanted, kWarp, int{Crew::kLargest}), Crew::kMostPerBlock,
                // Threads that copy across slices then write to different banks.
                round_up(length, kWarp) + kWarp / Crew::kMostPerBlock, slices.are_interleaved()};
  while (layout.crews > 1 &&
         (layout.bytes<Key>() > shared_limit ||
          (!layout.across && layout.crews * layout.crew_size > kSmallestBlock))) {
    layout.crews /= 2;
  }
  layout.crew_size = std::min(layout.crew_size, kLargestBlock / layout.crews);
  return layout;
}

}  // namespace

void solve_staged(const Statistics& op, CudaStream stream) {
  with_key_type(op.slices.scale.type(), [&]<class Key>(Key) {
    const Layout layout = choose_layout<Key>(op.slices, allow_most_shared_memory(solve<Key>));
    const int64_t blocks = ceil_div<int64_t>(op.slices.count, layout.crews);
    launch(solve<Key>, {blocks, layout.crews * layout.crew_size, layout.bytes<Key>()}, stream, op,
           layout);
  });
}

}  // namespace gpuops::cuda
