// A team descends through the levels of one slice. At each, its registers hold the groups that it
// chose at the level above.
#include <algorithm>
#include <bit>

#include "ops/top/cuda/choose.cuh"
#include "ops/top/cuda/counted.cuh"
#include "ops/top/cuda/entries.cuh"
#include "ops/top/cuda/levels.cuh"
#include "ops/top/cuda/read_twice.cuh"
#include "ops/top/top_k.h"
#include "runtime/cuda/device.h"

namespace gpuops {
namespace cuda {
namespace {

// With so few slices the GPU has threads to spare, which shorten the sort.
constexpr int kFewSlices = 256;
static_assert(kLargestBlock * sizeof(KeyBatch<uint32_t>::keys) == TopK::kSearchedBytes);
// So many fill a sector, and larger blocks wait longer at their barriers.
constexpr int kFewestAcross = 8;
// Of the teams that sort quicker than they count.
constexpr int kLargestSorting = 4;
constexpr int kWarpTeamsThreads = Team<Seating::kInWarp>::kThreads;

// Each team's shared memory holds its bins, and later its entries. Any list of groups follows.
struct TeamShape {
  int size;
  int bytes;
  int across_bits = 0;
};

// The threads take turns, so that those of a warp write neighbouring flags even if few slices are
// interleaved.
template <class Key>
__device__ void write_mask_across(const Team<Seating::kAcross>& team, const Row& row, bool writes,
                                  uint32_t lanes, uint16_t* marks) {
  constexpr unsigned kLanes = KeyBatch<Key>::kLanes;
  marks[team.rank()] = lanes;
  team.sync();
  uint8_t* flag = row.mask + team.rank() * row.step;
  const int64_t step = team.size() * row.step;
  const unsigned length = writes ? row.length : 0;
#pragma unroll 4
  for (unsigned i = team.rank(); i < length; i += team.size(), flag += step)
    *flag = marks[i / kLanes] >> i % kLanes & 1;
}

template <class Key, Seating kSeating, Way kWay = Way::kAmongBest>
__global__ void __launch_bounds__(kSeating == Seating::kInWarp ? kWarpTeamsThreads : kLargestBlock,
                                  kSeating == Seating::kInWarp ? 8 : 1)
    choose_in_slices(const __grid_constant__ TopK op, const __grid_constant__ Levels levels,
                     TeamShape shape) {
  using Batch = KeyBatch<Key>;
  const int top = kSeating == Seating::kBlock ? op.levels : 0;
  const Team<kSeating> team(shape.size, shape.across_bits);
  std::byte* memory = dynamic_shared<std::byte>() + team.index() * shape.bytes;
  auto* groups = reinterpret_cast<uint32_t*>(memory + shape.bytes);
  // A team with no slice must keep in step with the rest of its warp.
  const int64_t slice = min(team.slice(blockIdx.x), op.rows.count - 1);
  const bool writes = slice == team.slice(blockIdx.x);
  const auto k = static_cast<int>(op.k_of(slice));
  const int first = team.rank() * Batch::kLanes;

#pragma unroll 1
  for (int level = top;; --level) {
    const Row row = levels.row(op, level, slice);
    const auto index_of = [&](int place) -> int64_t {
      if (level == top) return place;
      const int group = place >> op.group_bits;
      const int64_t start = group < k ? int64_t{groups[group]} : levels.length(level + 1);
      return start << op.group_bits | (place & ((1 << op.group_bits) - 1));
    };
    const RowBatch<Key> quads(row, [&](int quad) { return index_of(first + kQuad * quad); });
    const Batch batch = load_scores(op, level, quads);
    const Chosen chosen =
        choose<kWay>(team, op.ranking.codec, batch, max(k, 1), reinterpret_cast<uint32_t*>(memory));

    if (level > 0 || (op.is_mask() && top > 0)) {
      uint32_t* next = groups + chosen.before;
#pragma unroll 1
      for (uint32_t lanes = k > 0 ? chosen.lanes : 0; lanes != 0; lanes &= lanes - 1) {
        const int64_t index = quads.index_of(__ffs(lanes) - 1);
        level > 0 ? void(*next++ = static_cast<uint32_t>(index))
                  : void(row.mask[row.offset(index)] = 1);
      }
      if (level == 0) return;
      team.sync();
      continue;
    }
    if (op.is_mask()) {
      const uint32_t lanes = k > 0 ? chosen.lanes : 0;
      if constexpr (kSeating == Seating::kAcross) {
        write_mask_across<Key>(team, row, writes, lanes, reinterpret_cast<uint16_t*>(memory));
      } else if (writes) {
        quads.write_mask(lanes);
      }
      return;
    }

    const Entries<Key> entries(memory, k);
    int next = chosen.before;
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      if (chosen.lanes >> lane & 1) entries.set(next++, batch.keys[lane], first + lane);
    }
    team.sync();
    entries.rank(team, [&, start = op.list_start(slice)](int rank, Key score, int place) {
      if (writes) op.list<Key>(row, start, rank, index_of(place), score);
    });
    return;
  }
}

template <class Key>
void launch_teams(const TopK& op, CudaStream stream) {
  const Levels levels(op);
  const int64_t grouped = op.levels > 0 ? op.k << op.group_bits : 0;
  const int64_t sorted = op.is_mask() ? 0 : op.k;
  int64_t threads =
      ceil_div<int64_t>(std::max(levels.length(op.levels), grouped), KeyBatch<Key>::kLanes);
  if (op.rows.count <= kFewSlices)
    threads = std::max(threads, std::min<int64_t>(sorted, kLargestBlock / 2));
  threads = std::max(threads, Entries<Key>::fewest_threads(sorted));
  require(threads <= kLargestBlock && sorted * int{sizeof(Key)} <= TopK::kSortedBytes &&
              op.k <= levels.length(op.levels),
          "the levels do not fit the slices");
  fill_levels<Key>(op, levels, stream);
  if (op.is_mask() && op.levels > 0) clear(op.rows.mask, op.rows.count * op.rows.length, stream);

  const auto shape_for = [&](int size, int across_bits = 0) {
    const int bytes =
        std::max<int>(size * kBinsPerThread * sizeof(uint32_t), Entries<Key>::bytes(sorted));
    // An odd number of packs keeps the teams of a warp in different banks.
    return TeamShape{size, round_up(bytes, kPackBytes) | kPackBytes, across_bits};
  };
  const auto run = [&](auto kernel, TeamShape shape, int teams) {
    const size_t bytes = teams * shape.bytes + (op.levels > 0 ? op.k * sizeof(uint32_t) : 0);
    launch(kernel, {ceil_div<int64_t>(op.rows.count, teams), teams * shape.size, bytes}, stream, op,
           levels, shape);
  };
  const Indexer& element = op.rows.x.element;
  const bool fits_warp = threads <= kWarp && op.levels == 0;
  // A warp of small teams uses whole sectors too.
  if (op.levels == 0 && element.is_linear() && op.rows.count > kFewSlices && element.step() > 1 &&
      threads > kWarp / 4) {
    const auto kernel = choose_in_slices<Key, Seating::kAcross>;
    const size_t limit = allow_most_shared_memory(kernel);
    const auto size = static_cast<int>(threads);
    const int64_t neighbors = std::max<int64_t>(element.step(), kWarpTeamsThreads / size);
    for (int bits = across_bits(neighbors, size,
                                std::clamp(kFewestAcross * size, kThreads, kLargestBlock));
         bits > 0; --bits) {
      const TeamShape shape = shape_for(round_up(size, kWarp >> bits), bits);
      if (size_t{1} * shape.bytes << bits <= limit) return run(kernel, shape, 1 << bits);
    }
  }
  if (!fits_warp) {
    const TeamShape shape = shape_for(round_up<int>(threads, kWarp));
    return run(op.k > shape.size ? choose_in_slices<Key, Seating::kBlock, Way::kAmongAll>
                                 : choose_in_slices<Key, Seating::kBlock>,
               shape, 1);
  }
  const TeamShape shape = shape_for(std::bit_ceil<unsigned>(threads));
  // The smallest teams have too few bins for more than the best.
  const bool is_small_k = op.k <= (shape.size > 2 ? shape.size : 1);
  run(is_small_k                      ? choose_in_slices<Key, Seating::kInWarp>
      : shape.size <= kLargestSorting ? choose_in_slices<Key, Seating::kInWarp, Way::kBySorting>
                                      : choose_in_slices<Key, Seating::kInWarp, Way::kAmongAll>,
      shape, kWarpTeamsThreads / shape.size);
}

}  // namespace
}  // namespace cuda

void TopK::run(CudaStream stream) const {
  if (!has_work()) return;
  with_key_type(ranking.common, [&]<class Key>(Key) {
    if (cuda::launch_counting<Key>(*this, stream) || cuda::launch_reading_twice(*this, stream))
      return;
    cuda::launch_teams<Key>(*this, stream);
  });
}

}  // namespace gpuops
