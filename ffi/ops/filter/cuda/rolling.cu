// A wavelet tree of each block finds a rank in any window, in one step for each bit of a rank.
//
// A *node* of level b has the 2^b ranks that share their higher bits, in the order of their
// positions. It lies where those ranks would in sorted order, and keeps just their next bits. A
// window is a range of a node, and the ones before its ends say where it lies in each half.
#include <bit>

#include "collective/cuda/grid_sums.cuh"
#include "numeric/divisor.h"
#include "ops/filter/rolling.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kEach = 16;
constexpr int kTileLevel = RollingQuantile::kTileLevel;
constexpr int kTile = 1 << kTileLevel;
static_assert(kTile == kEach * kThreads);

// The bits of 32 ranks, and the ones before them in their block.
struct alignas(8) Bits32 {
  uint32_t bits;
  uint32_t before;
};

struct Trees {
  // From one block to the next: a power of two, or whole tiles. The ranks of the padding are last.
  Divisor pitch;
  int levels;
  int64_t size;
  Bits32* words;

  explicit Trees(const RollingQuantile& op)
      : pitch(op.block_length > kTile ? round_up(op.block_length, kTile)
                                      : std::bit_ceil<unsigned>(std::max(op.block_length, kWarp))),
        levels(bit_width(pitch.value() - 1)),
        size(round_up<int64_t>(op.block_count * pitch.value(), kTile)) {}

  __device__ Bits32* of_level(int level) const { return words + (level - 1) * (size / kWarp); }
};

struct FindRanks {
  RollingQuantile op;
  Trees trees;
  uint32_t* ranks;

  __device__ void answer(int64_t slot) const {
    const int64_t block = trees.pitch.quotient(slot), first = block * trees.pitch.value();
    const int rank = static_cast<int>(slot - first);
    const bool is_real = block < op.block_count && rank < op.block_length;
    ranks[first + (is_real ? op.order[block * op.block_length + rank] : rank)] = rank;
  }
};

// A warp has kEach words of its block's tile.
__device__ int place_in_tile(int i) {
  return (threadIdx.x / kWarp * kEach + i) * kWarp + lane_index();
}

// Keeps the bits of a tile's ranks at this level, and calls `move(rank, how far)` to put them in
// the order of the next. `ones_before(count)` turns each thread's count into the ones before it in
// its block, and the tile starts at `start` in that block.
template <class OnesBefore, class Move>
__device__ void split(const Trees& trees, int level, const uint32_t (&ranks)[kEach], uint32_t start,
                      OnesBefore ones_before, Move move) {
  const uint32_t half = 1u << (level - 1);
  uint32_t words[kEach];
  uint32_t count = 0;
#pragma unroll
  for (int i = 0; i < kEach; ++i)
    count += __popc(words[i] = __ballot_sync(kWholeWarp, ranks[i] & half));
  uint32_t before = ones_before(lane_index() == kWarp - 1 ? count : 0);
  // Short blocks share a tile. Half of every whole node's bits are ones.
  const uint32_t in_block = trees.pitch.value() < kTile ? trees.pitch.value() - 1 : ~0u;
  Bits32 kept;
#pragma unroll
  for (int i = 0; i < kEach; ++i) {
    if (lane_index() == i) kept = {words[i], before};
    const uint32_t place = start + place_in_tile(i), node = place & -(2 * half);
    const uint32_t ones = before + __popc(words[i] & low_bits(lane_index())) - node / 2;
    move(ranks[i], (ranks[i] & half ? node + half + ones : place - ones) - start);
    before += __popc(words[i]);
  }
  if (lane_index() >= kEach) return;
  const int word = threadIdx.x / kWarp * kEach + lane_index();
  kept.before -= (word * kWarp & ~in_block) / 2;
  trees.of_level(level)[int64_t{blockIdx.x} * (kTile / kWarp) + word] = kept;
}

__device__ void load_ranks(const uint32_t* all, uint32_t (&own)[kEach]) {
#pragma unroll
  for (int i = 0; i < kEach; ++i) own[i] = all[int64_t{blockIdx.x} * kTile + place_in_tile(i)];
}

__global__ void __launch_bounds__(kThreads)
    split_large_nodes(const Trees trees, int level, const uint32_t* from, uint32_t* to,
                      LookBack::Word* progress) {
  uint32_t ranks[kEach];
  load_ranks(from, ranks);
  const int64_t first = int64_t{blockIdx.x} * kTile;
  const auto start = static_cast<uint32_t>(trees.pitch.remainder(first));
  const auto ones_before = [&](uint32_t count) -> uint32_t {
    // The scan starts anew with each node.
    const uint32_t node = start >> level << level, place = (start - node) / kTile;
    const GridSums sums(count, LookBack(progress + blockIdx.x - place, place));
    return node / 2 + sums.before_block + sums.before_thread;
  };
  split(trees, level, ranks, start, ones_before,
        [&](uint32_t rank, int distance) { to[first + distance] = rank; });
}

__global__ void __launch_bounds__(kThreads)
    split_small_nodes(const Trees trees, const uint32_t* from) {
  __shared__ uint16_t tile[kTile];
  uint32_t ranks[kEach];
  load_ranks(from, ranks);
  const auto start = static_cast<uint32_t>(trees.pitch.remainder(int64_t{blockIdx.x} * kTile));
  const auto ones_before = [&](uint32_t count) {
    return start / 2 + Team<Seating::kBlock>(kThreads).sum_before(count);
  };
#pragma unroll 1
  for (int level = min(trees.levels, kTileLevel); level > 0; --level) {
    split(trees, level, ranks, start, ones_before,
          [&](uint32_t rank, int distance) { tile[distance] = rank; });
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kEach; ++i) ranks[i] = tile[place_in_tile(i)];
  }
}

template <class Bits>
struct FindQuantiles {
  RollingQuantile op;
  Trees trees;
  Divisor length, step;

  __device__ void answer(int64_t offset) const {
    int64_t line = offset, part = length.peel(line);
    const int index = static_cast<int>(step.peel(part));
    const int64_t block = line * op.blocks_per_line + part;
    const uint32_t first = op.first_of(index), last = op.end_of(index) - 1;
    int count = last - first + 1;
    if (!op.is_number<Bits>(block, op.block_length - 1)) {
      // On the way to the first NaN, it passes all numbers.
      count = 0;
      descend(block, first, last, [&](uint32_t middle, int lower) {
        const bool rises = middle < op.block_length && op.is_number<Bits>(block, middle - 1);
        count += rises ? lower : 0;
        return rises;
      });
    }
    op.write<Bits>(block, index, offset, count, [&](int skipped) {
      return descend(block, first, last, [&](uint32_t, int lower) {
        const bool rises = skipped >= lower;
        skipped -= rises ? lower : 0;
        return rises;
      });
    });
  }

  // Follows a window from the root, and returns the rank that it reaches, unless the window runs
  // out. `rises(the upper half's first rank, the window's count in the lower)` chooses each half.
  template <class Rises>
  __device__ uint32_t descend(int64_t block, int first, int last, Rises rises) const {
    const Bits32* words = trees.of_level(trees.levels) + block * (trees.pitch.value() / kWarp);
    int node = 0;
#pragma unroll 1
    for (int half = 1 << (trees.levels - 1); half > 0 && first <= last; half >>= 1) {
      const Bits32 left = words[first >> 5], right = words[last >> 5];
      const int before = left.before + __popc(left.bits & ~(~0u << (first & 31))) - (node >> 1);
      const int through = right.before + __popc(right.bits << (~last & 31)) - (node >> 1);
      if (rises(node + half, last - first + 1 - (through - before))) {
        node += half;
        first = node + before, last = node + through - 1;
      } else {
        first -= before, last -= through;
      }
      words -= trees.size / kWarp;
    }
    return node;
  }
};

}  // namespace
}  // namespace cuda

void RollingQuantile::run(CudaStream stream) const {
  using namespace cuda;
  if (block_count * length == 0) return;
  Trees trees(*this);
  Workspace memory = workspace;
  const int large_levels = std::max(trees.levels - kTileLevel, 0);
  const LaunchShape tiles{trees.size / kTile, kThreads};
  trees.words = memory.take<Bits32>(trees.levels * (trees.size / kWarp));
  auto* progress = memory.take<LookBack::Word>(large_levels * tiles.blocks);
  uint32_t* ranks = memory.take<uint32_t>(trees.size);
  uint32_t* spare = memory.take<uint32_t>(large_levels == 0 ? 0 : trees.size);
  clear(progress, large_levels * tiles.blocks * sizeof(*progress), stream);
  answer_each(FindRanks{*this, trees, ranks}, trees.size, stream);
  for (int level = trees.levels; level > kTileLevel; --level, progress += tiles.blocks) {
    launch(split_large_nodes, tiles, stream, trees, level, ranks, spare, progress);
    std::swap(ranks, spare);
  }
  launch(split_small_nodes, tiles, stream, trees, ranks);
  with_width(type, [&]<class Bits>(Bits) {
    answer_each(FindQuantiles<Bits>{*this, trees, Divisor(length), Divisor(step)},
                block_count / blocks_per_line * length, stream);
  });
}

}  // namespace gpuops
