// The blocks that fit on the GPU at once form groups, and each group takes one slice after another.
// All passes run in one launch, so the host never needs to know how many there will be.
#include <algorithm>
#include <limits>

#include "ops/order/cuda/clip_mask.cuh"
#include "ops/order/cuda/regimes.h"
#include "ops/order/cuda/streaming_executor.cuh"
#include "runtime/cuda/device.h"

namespace gpuops::cuda {
namespace {

constexpr int kBlock = WarpGroup::kLargest;
constexpr int kBins = kBinsPerThread * kBlock;
// Fewer elements than this do not repay a block's waiting for the others.
constexpr int64_t kLeastPerBlock = 32768;
// One bracket that fits saves about this many passes. Several save fewer, being more work.
constexpr int kSavedPasses = 4;
constexpr int kSectorBytes = 32;

// A block's shared memory. Its histograms follow.
template <class Key>
struct Block {
  typename StreamingExecutor<Key>::Memory memory;
  BlockGroup blocks;
  StreamingExecutor<Key> executor;
};

// A block group would write single bytes of many sectors, so interleaved slices get their mask
// afterwards.
struct LaterMask {
  Slices slices;
  uint8_t* mask;
  KeyRange* ranges;

  __device__ KeyRange kept(int64_t slice) const { return ranges[slice]; }
};

template <class Key, class Parameters>
__global__ void __launch_bounds__(kBlock, 2)
    solve(const __grid_constant__ Statistic<Parameters> op, BlockGroup::Plan plan,
          CandidateBuffer<Key> candidates, int windows, KeyRange* later_ranges) {
  Block<Key>& block = *dynamic_shared<Block<Key>>();
  if (threadIdx.x == 0) block.blocks = BlockGroup(plan);
  candidates.keys += int64_t{blockIdx.x} * candidates.capacity;
#pragma unroll 1
  for (int64_t slice = blockIdx.x / plan.blocks; slice < op.slices.count;
       slice += gridDim.x / plan.blocks) {
    __syncthreads();
    if (threadIdx.x == 0) {
      block.executor = {op.slices.codec, {op.slices, slice},
                        block.memory,    reinterpret_cast<uint32_t*>(&block + 1),
                        windows,         &block.blocks,
                        candidates};
    }
    __syncthreads();
    Solver(block.executor, op.slices.codec).solve(op.parameters, slice);
    if (!op.has_mask()) continue;
    const KeyRange kept = block.memory.state.clipper.kept();
    if (later_ranges == nullptr) {
      SliceReader<Key>(op.slices, slice).write_mask(block.executor.thread_rank(), kept, op.mask);
    } else if (threadIdx.x == 0 && block.executor.answers()) {
      later_ranges[slice] = kept;
    }
  }
}

// How many elements a pass fetches for each that it uses.
int64_t spacing(const Slices& slices) {
  return std::clamp<int64_t>(slices.element.step(), 1, kSectorBytes / slices.codec.type().bytes);
}

template <class Key, class Parameters>
void launch_groups(const Statistic<Parameters>& op, Workspace workspace, KeyRange* later_ranges,
                   CudaStream stream) {
  const int64_t length = op.slices.length;
  // Each end of each bracket is a search.
  const int windows =
      std::min<int64_t>(2 * op.parameters.tasks_per_slice(), StreamingExecutor<Key>::kGroup);
  const size_t shared_bytes = sizeof(Block<Key>) + windows * kBins * sizeof(uint32_t);
  const auto kernel = solve<Key, Parameters>;
  allow_most_shared_memory(kernel);
  const int64_t resident = resident_blocks(kernel, kBlock, shared_bytes);
  const int64_t groups = std::min(op.slices.count, resident);

  BlockGroup::Plan plan;
  plan.wide = length > std::numeric_limits<int32_t>::max();
  plan.scratch_bytes = GlobalScratch::bytes(windows * kBins, plan.wide);
  const int64_t scratch_units = groups * plan.bytes_per_group() / sizeof(uint4);
  if (scratch_units <= workspace.capacity_for<uint4>()) {
    plan.blocks = std::min({resident / groups, ceil_div(length, kLeastPerBlock), int64_t{kBlock}});
  }
  // A few blocks gain less than a bracket does, so their scratch must not take its memory.
  const auto brackets =
      std::min<int64_t>(op.parameters.tasks_per_slice(), StreamingExecutor<Key>::kGroup);
  const SampleSize sample_size(length, brackets, spacing(op.slices));
  const int64_t capacity_each = workspace.capacity_for<Key>() / groups;
  if (plan.blocks * brackets <= kSavedPasses && sample_size.fits(capacity_each) &&
      !sample_size.fits(capacity_each - plan.bytes_per_group() / int64_t{sizeof(Key)})) {
    plan.blocks = 1;
  }
  require(length / plan.blocks <= std::numeric_limits<int32_t>::max(),
          "a slice is too long for this GPU's multiprocessors");
  if (plan.blocks > 1) {
    plan.memory = reinterpret_cast<std::byte*>(workspace.take<uint4>(scratch_units));
    clear(plan.memory, scratch_units * sizeof(uint4), stream);
  }

  const int64_t blocks = groups * plan.blocks;
  CandidateBuffer<Key> candidates;
  constexpr int kPerLoad = KeyArray<Key>::kPerLoad;
  const int64_t loads =
      std::min(workspace.capacity_for<uint4>() / blocks, length / plan.blocks / kPerLoad);
  candidates.capacity = loads * kPerLoad;
  candidates.keys = reinterpret_cast<Key*>(workspace.take<uint4>(blocks * loads));
  candidates.sample_share =
      sample_size.within(int64_t{candidates.capacity} * plan.blocks) / plan.blocks;
  launch(kernel, {blocks, kBlock, shared_bytes, plan.blocks > 1}, stream, op, plan, candidates,
         windows, later_ranges);
}

}  // namespace

template <class Parameters>
void solve_streamed(const Statistic<Parameters>& op, CudaStream stream) {
  Workspace workspace = op.workspace;
  const bool masks_later = op.has_mask() && op.slices.are_interleaved() &&
                           workspace.capacity_for<KeyRange>() >= op.slices.count;
  KeyRange* ranges = masks_later ? workspace.take<KeyRange>(op.slices.count) : nullptr;
  with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    launch_groups<Key>(op, workspace, ranges, stream);
    if (masks_later) launch_clip_mask<Key>(LaterMask{op.slices, op.mask, ranges}, stream);
  });
}

template void solve_streamed(const Statistic<QuantileParameters>&, CudaStream);
template void solve_streamed(const Statistic<ClipParameters>&, CudaStream);

}  // namespace gpuops::cuda
