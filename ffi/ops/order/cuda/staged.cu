// A block copies a few slices to shared memory, and groups of its warps solve them.
#include <algorithm>
#include <bit>

#include "ops/order/clip_solver.h"
#include "ops/order/cuda/regimes.h"
#include "ops/order/cuda/staged_executor.cuh"
#include "ops/order/cuda/staged_quantiles.cuh"
#include "ops/order/quantile_solver.h"
#include "runtime/cuda/device.h"

namespace gpuops::cuda {
namespace {

constexpr int kLargestBlock = 1024;
constexpr int kSmallestBlock = 256;
constexpr int kKeysPerThread = 32;
// As many float32s as fill a sector.
constexpr int kMostSlices = 8;
constexpr int kMostTargets = 32;

// Shared memory holds each warp group's state, team memory and counts, and then each slice's kept
// range, keys and flags.
struct Layout {
  Budget budget;
  // Whether neighbouring threads copy from neighbouring slices, not from one.
  bool across;
  int slices;
  int groups;
  int group_size;
  int team_offset, counts_offset, group_bytes;
  int flags_offset, slice_bytes;

  size_t bytes() const { return groups * group_bytes + slices * slice_bytes; }
};

template <class Key, class Parameters, bool kHasSolver>
__global__ void __launch_bounds__(kLargestBlock)
    solve_slices(const __grid_constant__ Statistic<Parameters> op,
                 const __grid_constant__ Layout layout) {
  const int64_t first_slice = int64_t{blockIdx.x} * layout.slices;
  const auto slices = static_cast<int>(min(op.slices.count - first_slice, int64_t{layout.slices}));
  const auto memory_of = [&](int slice) {
    return dynamic_shared<std::byte>() + layout.groups * layout.group_bytes +
           slice * layout.slice_bytes;
  };
  const auto staged = [&](int slice, ThreadRank thread) -> StagedSlice<Key> {
    return {op.slices, first_slice + slice, reinterpret_cast<Key*>(memory_of(slice) + 16),
            reinterpret_cast<uint8_t*>(memory_of(slice) + layout.flags_offset), thread};
  };
  const int copiers = blockDim.x >> (__ffs(layout.slices) - 1);
  const int copied =
      layout.across ? threadIdx.x & (layout.slices - 1) : threadIdx.x >> (__ffs(copiers) - 1);
  const int copier =
      layout.across ? threadIdx.x >> (__ffs(layout.slices) - 1) : threadIdx.x & (copiers - 1);
  if (copied < slices) staged(copied, {copier, copiers}).stage();
  __syncthreads();

  const int group = threadIdx.x >> (__ffs(layout.group_size) - 1);
  std::byte* own = dynamic_shared<std::byte>() + group * layout.group_bytes;
  auto& solver = *reinterpret_cast<Solver<Parameters, false>*>(own);
  const WarpGroup<false> team(layout.group_size,
                              reinterpret_cast<uint64_t*>(own + layout.team_offset));
  const SharedCounts counts{reinterpret_cast<uint32_t*>(own + layout.counts_offset),
                            op.parameters.is_weighted()};
#pragma unroll 1
  for (int slice = group; slice < slices; slice += layout.groups) {
    const StagedSlice<Key> source = staged(slice, {team.rank(), team.size()});
    if constexpr (kHasSolver) {
      StagedExecutor<Key> executor{source, team, solver.search(), counts};
      solve(solver, executor, Task<Parameters>{op.parameters, layout.budget, source.index, true},
            Step());
      if (!op.has_mask()) continue;
      once(team, [&] { *reinterpret_cast<KeyRange*>(memory_of(slice)) = solver.kept(); });
    } else {
      StagedQuantiles<Key>(source, team, own, counts.words + Counts::kFirst).answer(op.parameters);
    }
  }
  if (!op.has_mask()) return;
  __syncthreads();
  if (copied >= slices) return;
  const ThreadRank thread{copier, copiers};
  SliceReader<Key>({op.slices, first_slice + copied}, thread.stride())
      .write_mask(thread.first(), *reinterpret_cast<KeyRange*>(memory_of(copied)), op.mask);
}

template <class Parameters>
bool has_solver(const Statistic<Parameters>& op) {
  return Parameters::kMayClip || op.parameters.is_weighted();
}

template <class Parameters>
Layout layout_for(const Statistic<Parameters>& op, int slices) {
  const auto length = static_cast<int>(op.slices.length);
  const int wanted = std::bit_ceil<unsigned>(ceil_div(length, kKeysPerThread));
  const int64_t ranks = has_solver(op) ? std::min<int64_t>(op.parameters.ranks(), kMostTargets) : 2;
  const bool is_weighted = op.parameters.is_weighted();
  Layout own{};
  own.across = op.slices.are_interleaved();
  own.slices = slices;
  own.groups = wanted <= kWarp ? slices : std::min(slices, kMostWarpGroups);
  own.group_size =
      std::min(std::clamp(wanted * slices / own.groups, int{kWarp}, int{kLargestWarpGroup}),
               kLargestBlock / own.groups);
  // Four bins for each thread, and more if many windows share them.
  const int bin_bits = std::max(bit_width(own.group_size) + 1, bit_width(ranks - 1) + 4);
  own.budget = Budget::within(ranks, bin_bits, own.group_size);
  own.team_offset = has_solver(op) ? solver_bytes<Solver<Parameters, false>>(own.budget)
                                   : StagedQuantiles<uint64_t>::kMemoryBytes;
  own.counts_offset = own.team_offset + WarpGroup<false>::memory_bytes(own.group_size);
  own.group_bytes = own.counts_offset + own.budget.counts() * (is_weighted ? 8 : 4);
  const int quads = ceil_div(length, kQuad);
  own.flags_offset = 16 + quads * kQuad * static_cast<int>(key_bytes(op.slices) / length);
  // Threads that copy across slices then write to different banks.
  own.slice_bytes = round_up(own.flags_offset + op.slices.where.exists * quads - 16, 128) + 16;
  return own;
}

}  // namespace

template <class Parameters>
bool solve_staged(const Statistic<Parameters>& op, CudaStream stream) {
  return with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    const auto kernel = has_solver(op) ? solve_slices<Key, Parameters, true>
                                       : solve_slices<Key, Parameters, Parameters::kMayClip>;
    const size_t limit = allow_most_shared_memory(kernel);
    for (int slices = kMostSlices; slices > 0; slices /= 2) {
      const Layout layout = layout_for(op, slices);
      const int threads = layout.groups * layout.group_size;
      const bool is_larger_than_needed = !layout.across && slices > 1 && threads > kSmallestBlock;
      if (layout.bytes() > limit || is_larger_than_needed) continue;
      launch(kernel, {ceil_div<int64_t>(op.slices.count, slices), threads, layout.bytes()}, stream,
             op, layout);
      return true;
    }
    return false;
  });
}

template bool solve_staged(const Statistic<QuantileParameters>&, CudaStream);
template bool solve_staged(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
