// A team descends through the levels of one slice. At each, its registers hold the groups that it
// chose at the level above.
#include <algorithm>
#include <bit>

#include "ops/top/cuda/choose.cuh"
#include "ops/top/cuda/entries.cuh"
#include "ops/top/cuda/levels.cuh"
#include "ops/top/top_k.h"

namespace gpuops {
namespace cuda {
namespace {

// With so few slices the GPU has threads to spare, which shorten the sort.
constexpr int kFewSlices = 256;
constexpr int kLargestTeam = 1024;
static_assert(kLargestTeam * sizeof(KeyBatch<uint32_t>::keys) == TopK::kSearchedBytes);

// Each team's shared memory holds its bins, and later its entries. Any list of groups follows.
struct TeamShape {
  int size;
  int bytes;
};

template <class Key, bool kIsBlock>
__global__ void __launch_bounds__(kIsBlock ? kLargestTeam : Team<false>::kThreads, kIsBlock ? 1 : 8)
    choose_in_slices(const __grid_constant__ TopK op, const __grid_constant__ Levels levels,
                     TeamShape shape) {
  using Batch = KeyBatch<Key>;
  const Team<kIsBlock> team(shape.size);
  std::byte* memory = dynamic_shared<std::byte>() + team.index() * shape.bytes;
  auto* groups = reinterpret_cast<uint32_t*>(memory + shape.bytes);
  // A team with no slice must keep in step with the rest of its warp.
  const int64_t slice = min(team.slice(), op.rows.count - 1);
  const bool writes = slice == team.slice();
  const auto k = static_cast<int>(op.k_of(slice));
  const int first = team.rank() * Batch::kLanes;

#pragma unroll 1
  for (int level = kIsBlock ? op.levels : 0;; --level) {
    const Row row = levels.row(op, level, slice);
    const auto index_of = [&](int place) -> int64_t {
      if (!kIsBlock || level == op.levels) return place;
      const int group = place >> op.group_bits;
      const int64_t start = group < k ? int64_t{groups[group]} : levels.length(level + 1);
      return start << op.group_bits | (place & ((1 << op.group_bits) - 1));
    };
    const RowBatch<Key> quads(row, [&](int quad) { return index_of(first + kQuad * quad); });
    const Batch batch = load_scores(op, level, quads);
    const Chosen chosen = !kIsBlock && team.size() == 1
                              ? choose_alone(batch, static_cast<int>(row.length), k)
                              : choose(team, batch, max(k, 1), reinterpret_cast<uint32_t*>(memory));

    if (level > 0) {
      uint32_t* next = groups + chosen.before;
#pragma unroll 1
      for (uint32_t lanes = chosen.lanes; lanes != 0; lanes &= lanes - 1) {
        *next++ = static_cast<uint32_t>(quads.index_of(__ffs(lanes) - 1));
      }
      team.sync();
      continue;
    }
    if (op.is_mask()) {
      if (writes) quads.write_mask(k > 0 ? chosen.lanes : 0);
      return;
    }

    const Entries<Key> entries(memory, k);
    int next = chosen.before;
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      if (chosen.lanes >> lane & 1)
        entries[next++] = {static_cast<Key>(first + lane), ~batch.keys[lane]};
    }
    team.sync();
    entries.rank(team, [&](int place, Entry<Key> own) {
      if (writes) op.list<Key>(row, slice, place, index_of(static_cast<int>(own.place)));
    });
    return;
  }
}

template <class Key>
void launch_teams(const TopK& op, CudaStream stream) {
  const Levels levels(op);
  const int64_t grouped = op.levels > 0 ? op.k << op.group_bits : 0;
  int64_t threads =
      ceil_div<int64_t>(std::max(levels.length(op.levels), grouped), KeyBatch<Key>::kLanes);
  if (op.rows.count <= kFewSlices)
    threads = std::max(threads, std::min<int64_t>(op.k, kLargestTeam / 2));
  require(threads <= kLargestTeam && op.k * int{sizeof(Key)} <= TopK::kSortedBytes &&
              op.k <= levels.length(op.levels),
          "the levels do not fit the slices");
  fill_levels<Key>(op, levels, stream);

  const bool is_block = threads > kWarp || op.levels > 0;
  const int size = is_block ? round_up<int>(threads, kWarp) : std::bit_ceil<unsigned>(threads);
  const int bytes =
      std::max<int>(size * kBinsPerThread * sizeof(uint32_t), Entries<Key>::bytes(op.k));
  // An odd number of packs keeps the teams of a warp in different banks.
  const TeamShape shape{size, round_up(bytes, kPackBytes) | kPackBytes};
  if (is_block) {
    const size_t all = shape.bytes + (op.levels > 0 ? op.k * sizeof(uint32_t) : 0);
    launch(choose_in_slices<Key, true>, {op.rows.count, size, all}, stream, op, levels, shape);
    return;
  }
  const int64_t teams = Team<false>::kThreads / size;
  launch(choose_in_slices<Key, false>,
         {ceil_div(op.rows.count, teams), Team<false>::kThreads,
          static_cast<size_t>(teams * shape.bytes)},
         stream, op, levels, shape);
}

}  // namespace
}  // namespace cuda

void TopK::run(CudaStream stream) const {
  if (!has_work()) return;
  with_key_type(ranking.common, [&]<class Key>(Key) { cuda::launch_teams<Key>(*this, stream); });
}

}  // namespace gpuops
