// The blocks that fit on the GPU at once form groups, and each group takes one slice after another.
// All passes run in one launch, so the host never needs to know how many there will be.
#include <algorithm>
#include <limits>

#include "ops/order/cuda/clip_mask.cuh"
#include "ops/order/cuda/executor.cuh"
#include "ops/order/cuda/regimes.h"
#include "runtime/cuda/device.cuh"

namespace gpuops::cuda {
namespace {

constexpr int kBlock = WarpGroup::kLargest;
constexpr int kBins = kBinsPerThread * kBlock;
// Fewer elements than this do not repay a block's waiting for the others.
constexpr int64_t kLeastPerBlock = 32768;
// One bracket that fits saves about this many passes. Several save fewer, being more work.
constexpr int kSavedPasses = 4;
constexpr int kSectorBytes = 32;

template <class Key>
using StreamingExecutor = Executor<Key, true>;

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

template <class Key>
__global__ void __launch_bounds__(kBlock, 2)
    solve(const __grid_constant__ Statistics op, BlockGroup::Plan plan,
          CandidateBuffer<Key> candidates, int windows, KeyRange* later_ranges) {
  Block<Key>& block = *dynamic_shared<Block<Key>>();
  if (threadIdx.x == 0) block.blocks = BlockGroup(plan);
  candidates.keys += int64_t{blockIdx.x} * candidates.capacity;
#pragma unroll 1
  for (int64_t slice = blockIdx.x / plan.blocks; slice < op.slices.count;
       slice += gridDim.x / plan.blocks) {
    __syncthreads();
    if (threadIdx.x == 0) {
      block.executor = {op.slices.codec,
                        {op.slices, slice},
                        kBlock,
                        block.memory,
                        reinterpret_cast<uint32_t*>(&block + 1),
                        windows,
                        &block.blocks,
                        candidates};
    }
    __syncthreads();
    Solver(block.executor, op.question, slice).solve();
    if (op.mask == nullptr) continue;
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

template <class Key>
void launch_executors(const Statistics& op, Workspace workspace, KeyRange* later_ranges,
                      CudaStream stream) {
  const int64_t length = op.slices.length;
  // Each end of each bracket is a search.
  const int windows =
      std::min<int64_t>(2 * op.question.tasks_per_slice(), StreamingExecutor<Key>::kGroup);
  const size_t shared_bytes = sizeof(Block<Key>) + windows * kBins * sizeof(uint32_t);
  allow_most_shared_memory(solve<Key>);
  const int64_t resident = resident_blocks(solve<Key>, kBlock, shared_bytes);
  const int64_t executors = std::min(op.slices.count, resident);

  BlockGroup::Plan plan;
  plan.wide = length > std::numeric_limits<int32_t>::max();
  plan.scratch_bytes = GlobalScratch::bytes(windows * kBins, plan.wide);
  const int64_t scratch_units = executors * plan.bytes_per_group() / sizeof(uint4);
  if (scratch_units <= workspace.capacity_for<uint4>()) {
    plan.blocks =
        std::min({resident / executors, ceil_div(length, kLeastPerBlock), int64_t{kBlock}});
  }
  // A few blocks gain less than a bracket does, so their scratch must not take its memory.
  const auto brackets =
      std::min<int64_t>(op.question.tasks_per_slice(), StreamingExecutor<Key>::kGroup);
  const SampleSize sample_size(length, brackets, spacing(op.slices));
  const int64_t capacity_each = workspace.capacity_for<Key>() / executors;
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

  const int64_t blocks = executors * plan.blocks;
  CandidateBuffer<Key> candidates;
  constexpr int kPerLoad = KeyArray<Key>::kPerLoad;
  const int64_t loads =
      std::min(workspace.capacity_for<uint4>() / blocks, length / plan.blocks / kPerLoad);
  candidates.capacity = loads * kPerLoad;
  candidates.keys = reinterpret_cast<Key*>(workspace.take<uint4>(blocks * loads));
  candidates.sample_share =
      sample_size.within(int64_t{candidates.capacity} * plan.blocks) / plan.blocks;
  launch(solve<Key>, {blocks, kBlock, shared_bytes, plan.blocks > 1}, stream, op, plan, candidates,
         windows, later_ranges);
}

}  // namespace

void solve_streamed(const Statistics& op, CudaStream stream) {
  Workspace workspace = op.workspace;
  const bool masks_later = op.mask != nullptr && op.slices.are_interleaved() &&
                           workspace.capacity_for<KeyRange>() >= op.slices.count;
  KeyRange* ranges = masks_later ? workspace.take<KeyRange>(op.slices.count) : nullptr;
  with_key_type(op.slices.codec.type(), [&]<class Key>(Key) {
    launch_executors<Key>(op, workspace, ranges, stream);
    if (masks_later) launch_clip_mask<Key>(LaterMask{op.slices, op.mask, ranges}, stream);
  });
}

}  // namespace gpuops::cuda
