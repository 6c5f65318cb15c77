// The blocks that fit on the GPU at once form groups, and each group takes one slice after another.
// All passes run in one launch, so the host never needs to know how many there will be.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <type_traits>

#include "ops/order/statistic.h"
#include "runtime/cuda/device.h"
#include "solver/cuda/streaming_executor.cuh"

namespace gpuops::cuda {

// Of the largest, in a multiprocessor.
inline constexpr int kResidentBlocks = 2;
// Fewer elements than this do not repay a block's waiting for the others.
inline constexpr int64_t kLeastPerThread = 16;
// A shorter pass takes less time than the search of a sample.
inline constexpr int64_t kLeastSampledPerThread = 96;
inline constexpr int kSectorBytes = 32;

// A block's shared memory holds its executor, its team's memory, its Solver and its counts.
template <class Key, class Data>
struct Plan {
  static constexpr int kTeamOffset = sizeof(StreamingExecutor<Key, Data, false>);

  Budget budget;
  int solver_offset;
  int counts_offset;
  BlockGroup::Plan group;
  CandidateBuffers candidates;
};

// Weights have a kernel of their own, since their passes would make all others spill registers.
template <class Key, class Parameters, class Data, bool kIsWeighted>
__global__ void __launch_bounds__(BlockTeam::kLargest, kResidentBlocks)
    solve_slices(const __grid_constant__ Statistic<Parameters, Data> op,
                 const __grid_constant__ Plan<Key, Data> plan) {
  std::byte* memory = dynamic_shared<std::byte>();
  auto& executor = *reinterpret_cast<StreamingExecutor<Key, Data, kIsWeighted>*>(memory);
  auto& solver = *reinterpret_cast<Solver<Parameters, !kIsWeighted>*>(memory + plan.solver_offset);
  BlockGroup(plan.group).clear_memory();
  const int group = blockIdx.x / plan.group.blocks;
#pragma unroll 1
  for (int64_t slice = group; slice < op.slices.count; slice += gridDim.x / plan.group.blocks) {
    __syncthreads();
    if (threadIdx.x == 0) {
      const BlockGroup blocks = slice == group ? BlockGroup(plan.group) : executor.blocks();
      // The candidates of a step must last until the next.
      const int64_t owner = op.step.exists() ? slice : group;
      const int64_t warp = (owner * blocks.count() + blocks.rank()) * (blockDim.x / kWarp);
      CandidateBuffers own = plan.candidates;
      own.keys += warp * own.capacity * own.key_bytes;
      own.sizes += warp;
      executor = {{op.slices, slice},
                  blocks,
                  own,
                  solver.search(),
                  reinterpret_cast<uint64_t*>(memory + plan.kTeamOffset),
                  reinterpret_cast<uint32_t*>(memory + plan.counts_offset),
                  op.avoids_float64};
    }
    __syncthreads();
    const bool answers = executor.blocks().rank() == 0;
    solve(solver, executor, Task<Parameters>{op.parameters, plan.budget, slice, answers}, op.step);
  }
}

// How many elements a pass fetches for each that it uses.
template <class Data>
int64_t spacing(const Data& slices) {
  return std::clamp<int64_t>(slices.step(), 1, kSectorBytes / slices.codec.type().bytes);
}

// One thread takes each of a clip's many decisions, so many slices are quicker in more, smaller
// blocks. But those leave each slice less room for its candidates.
inline int threads_for(const Statistic<ClipParameters>& op) {
  const int64_t all =
      kResidentBlocks * BlockTeam::kLargest * device_attribute(cudaDevAttrMultiProcessorCount);
  const int fewest = BlockTeam::kSmallest * (op.parameters.counts_bytes() ? 1 : 2);
  return std::bit_floor<unsigned>(
      std::clamp<int64_t>(all / op.slices.count, fewest, BlockTeam::kLargest));
}

template <class Data>
int threads_for(const Statistic<QuantileParameters, Data>&) {
  return BlockTeam::kLargest;
}

// Chooses the budget, and returns the bytes of shared memory that it needs.
template <class Key, class Parameters, class Data>
int plan_shared_memory(const Statistic<Parameters, Data>& op, int threads, int limit,
                       Plan<Key, Data>& plan) {
  const int64_t ranks = op.parameters.ranks();
  const bool is_weighted = op.parameters.is_weighted();
  const int table = Parameters::kMayClip ? Budget::kLargestTable : BlockTeam::kLargest;
  // Shrinks as far as it must, but all the devices of a step must agree.
  for (int bin_bits =
           std::min(Budget::bin_bits_for(ranks, op.slices.length), is_weighted ? 13 : 14);
       ; --bin_bits) {
    plan.budget = op.step.exists() ? op.step.budget(ranks) : Budget::within(ranks, bin_bits, table);
    plan.solver_offset = plan.kTeamOffset + BlockTeam::memory_bytes(threads);
    plan.counts_offset = plan.solver_offset + solver_bytes<Solver<Parameters, true>>(plan.budget);
    const int bytes = plan.counts_offset + plan.budget.counts() * (is_weighted ? 8 : 4);
    if (bytes <= limit || op.step.exists()) return bytes;
  }
}

inline CandidateBuffers take_buffers(DType type, int64_t warps, int64_t most_each,
                                     Workspace& workspace) {
  const int key_bytes = std::max<int>(type.bytes, 2);
  const int64_t size_units = ceil_div<int64_t>(warps, 4);
  const int64_t bytes = (workspace.capacity_for<uint4>() - size_units) / warps * kPackBytes;
  const int64_t capacity =
      std::min(bytes / key_bytes & -kQuad, round_up<int64_t>(most_each, kQuad));
  if (capacity <= 0) return {};
  auto* sizes = reinterpret_cast<uint32_t*>(workspace.take<uint4>(size_units));
  auto* keys =
      workspace.take<uint4>(ceil_div<int64_t>(warps * capacity * key_bytes, sizeof(uint4)));
  return {reinterpret_cast<std::byte*>(keys), key_bytes, sizes, static_cast<int>(capacity)};
}

template <class Key, class Parameters, class Data>
void launch_groups(Statistic<Parameters, Data> op, CudaStream stream) {
  const int64_t length = op.slices.length;
  constexpr bool kMayWeigh = !Parameters::kMayClip && std::is_same_v<Data, Slices>;
  const auto kernel = op.parameters.is_weighted() ? solve_slices<Key, Parameters, Data, kMayWeigh>
                                                  : solve_slices<Key, Parameters, Data, false>;
  Plan<Key, Data> plan;
  const int threads = threads_for(op);
  const int shared_bytes = plan_shared_memory(op, threads, allow_most_shared_memory(kernel), plan);
  const int64_t resident = resident_blocks(kernel, threads, shared_bytes);
  const int64_t groups = std::min(op.slices.count, resident);

  Workspace workspace = op.workspace;
  if (op.step.exists()) {
    op.step.take_solvers(workspace, op.slices.count, plan.counts_offset - plan.solver_offset);
  }
  const bool wide =
      op.parameters.is_weighted() || op.parameters.length > std::numeric_limits<int32_t>::max();
  const int64_t wanted =
      std::clamp<int64_t>(ceil_div(length, kLeastPerThread * threads), 1, threads);
  const auto most = static_cast<int>(std::min(resident / groups, wanted));
  plan.group = BlockGroup::Plan{most, wide, GlobalScratch::bytes(plan.budget, most, wide)}.within(
      workspace, groups);
  const int blocks = plan.group.blocks;
  require(length / blocks <= std::numeric_limits<int32_t>::max(),
          "a slice is too long for this GPU's multiprocessors");

  const int64_t warps = blocks * threads / kWarp;
  const int64_t owners = op.step.exists() ? op.slices.count : groups;
  plan.candidates =
      take_buffers(op.slices.codec.type(), owners * warps, ceil_div(length, warps), workspace);
  // The fullest of many buffers lies a few standard deviations above their mean.
  const double capacity = plan.candidates.capacity;
  const auto usable = static_cast<int64_t>(std::max(capacity - 3 * std::sqrt(capacity), 0.0));
  op.plan_candidates(plan.budget, usable * warps, spacing(op.slices),
                     length * spacing(op.slices) >= blocks * threads * kLeastSampledPerThread);
  plan.candidates.sample_share =
      std::min<int64_t>(ceil_div(plan.budget.sample, warps), plan.candidates.capacity);

  launch(kernel, {groups * blocks, threads, static_cast<size_t>(shared_bytes), blocks > 1}, stream,
         op, plan);
}

}  // namespace gpuops::cuda
