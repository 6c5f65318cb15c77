// The blocks that fit on the GPU at once form teams, and each team takes one slice after another.
// All passes run in one launch, so the host never needs to know how many there will be.
#include <algorithm>
#include <limits>

#include "ops/order/cuda/clip_mask.cuh"
#include "ops/order/cuda/executor.cuh"
#include "ops/order/cuda/regimes.h"
#include "runtime/cuda/device.cuh"

namespace gpuops::cuda {
namespace {

constexpr int kBlock = Crew::kLargest;
constexpr int kBins = kBinsPerThread * kBlock;
// Fewer elements than this do not repay a block's waiting for the others.
constexpr int64_t kLeastPerBlock = 32768;
// One bracket that fits saves about this many passes. Several save fewer, being more work.
constexpr int kSavedPasses = 4;
constexpr int kSectorBytes = 32;

template <class Key>
using StreamingTeam = Team<Key, true>;

// A block's shared memory. Its histograms follow.
template <class Key>
struct Block {
  typename StreamingTeam<Key>::Memory memory;
  Mates mates;
  StreamingTeam<Key> team;
};

// A team would write single bytes of many sectors, so interleaved slices get their mask afterwards.
struct LaterMask {
  Slices slices;
  uint8_t* mask;
  KeyRange* ranges;

  __device__ KeyRange kept(int64_t slice) const { return ranges[slice]; }
};

template <class Key>
__global__ void __launch_bounds__(kBlock, 2)
    solve(const __grid_constant__ Statistics op, Mates::Plan plan, Room<Key> room, int windows,
          KeyRange* later_ranges) {
  Block<Key>& block = *dynamic_shared<Block<Key>>();
  if (threadIdx.x == 0) block.mates = Mates(plan);
  room.keys += int64_t{blockIdx.x} * room.capacity;
#pragma unroll 1
  for (int64_t slice = blockIdx.x / plan.blocks; slice < op.slices.count;
       slice += gridDim.x / plan.blocks) {
    __syncthreads();
    if (threadIdx.x == 0) {
      block.team = {op.slices.scale,
                    {op.slices, slice},
                    kBlock,
                    block.memory,
                    reinterpret_cast<uint32_t*>(&block + 1),
                    windows,
                    &block.mates,
                    room};
    }
    __syncthreads();
    Solver(block.team, op.question, slice).solve();
    if (op.mask == nullptr) continue;
    const KeyRange kept = block.memory.notes.clipper.kept();
    if (later_ranges == nullptr) {
      SliceReader<Key>(op.slices, slice).write_mask(block.team.seat(), kept, op.mask);
    } else if (threadIdx.x == 0 && block.team.answers()) {
      later_ranges[slice] = kept;
    }
  }
}

// How many elements a pass fetches for each that it uses.
int64_t spacing(const Slices& slices) {
  return std::clamp<int64_t>(slices.element.step(), 1, kSectorBytes / slices.scale.type().bytes);
}

template <class Key>
void launch_teams(const Statistics& op, Workspace workspace, KeyRange* later_ranges,
                  CudaStream stream) {
  const int64_t length = op.slices.length;
  // Each end of each bracket is a search.
  const int windows =
      std::min<int64_t>(2 * op.question.tasks_per_slice(), StreamingTeam<Key>::kGroup);
  const size_t shared_bytes = sizeof(Block<Key>) + windows * kBins * sizeof(uint32_t);
  allow_most_shared_memory(solve<Key>);
  const int64_t resident = resident_blocks(solve<Key>, kBlock, shared_bytes);
  const int64_t teams = std::min(op.slices.count, resident);

  Mates::Plan plan;
  plan.wide = length > std::numeric_limits<int32_t>::max();
  plan.board_bytes = Board::bytes(windows * kBins, plan.wide);
  const int64_t board_units = teams * plan.bytes_per_team() / sizeof(uint4);
  if (board_units <= workspace.room_for<uint4>()) {
    plan.blocks = std::min({resident / teams, ceil_div(length, kLeastPerBlock), int64_t{kBlock}});
  }
  // A few blocks gain less than a bracket does, so their boards must not take its room.
  const auto brackets =
      std::min<int64_t>(op.question.tasks_per_slice(), StreamingTeam<Key>::kGroup);
  const SampleSize sample_size(length, brackets, spacing(op.slices));
  const int64_t room_per_team = workspace.room_for<Key>() / teams;
  if (plan.blocks * brackets <= kSavedPasses && sample_size.fits(room_per_team) &&
      !sample_size.fits(room_per_team - plan.bytes_per_team() / int64_t{sizeof(Key)})) {
    plan.blocks = 1;
  }
  require(length / plan.blocks <= std::numeric_limits<int32_t>::max(),
          "a slice is too long for this GPU's multiprocessors");
  if (plan.blocks > 1) {
    plan.memory = reinterpret_cast<std::byte*>(workspace.take<uint4>(board_units));
    clear(plan.memory, board_units * sizeof(uint4), stream);
  }

  const int64_t blocks = teams * plan.blocks;
  Room<Key> room;
  constexpr int kPerLoad = KeyArray<Key>::kPerLoad;
  const int64_t loads =
      std::min(workspace.room_for<uint4>() / blocks, length / plan.blocks / kPerLoad);
  room.capacity = loads * kPerLoad;
  room.keys = reinterpret_cast<Key*>(workspace.take<uint4>(blocks * loads));
  room.sample_share = sample_size.within(int64_t{room.capacity} * plan.blocks) / plan.blocks;
  launch(solve<Key>, {blocks, kBlock, shared_bytes, plan.blocks > 1}, stream, op, plan, room,
         windows, later_ranges);
}

}  // namespace

void solve_streamed(const Statistics& op, CudaStream stream) {
  Workspace workspace = op.workspace;
  const bool masks_later = op.mask != nullptr && op.slices.are_interleaved() &&
                           workspace.room_for<KeyRange>() >= op.slices.count;
  KeyRange* ranges = masks_later ? workspace.take<KeyRange>(op.slices.count) : nullptr;
  with_key_type(op.slices.scale.type(), [&]<class Key>(Key) {
    launch_teams<Key>(op, workspace, ranges, stream);
    if (masks_later) launch_clip_mask<Key>(LaterMask{op.slices, op.mask, ranges}, stream);
  });
}

}  // namespace gpuops::cuda
