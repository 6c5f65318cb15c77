#include "ops/user/generated.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "ops/user/cuda/library.h"
#include "ops/user/headers/flat_loop.h"
#include "slices/slicing.h"

namespace gpuops::user {
namespace {

// Many times what any GPU runs at once, so that the last wave costs little.
constexpr int64_t kWantedBlocks = 8192;
// The fewest packs for which it pays to have another thread, and another block.
constexpr int64_t kThreadPacks = 8;
constexpr int64_t kPartPacksPerThread = 16;
constexpr int64_t kWarp = kWarpThreads;

// Neighbouring threads take neighbouring packs, whether those share a slice or not.
void share_among_threads(Plan& plan, int64_t most_parts) {
  // Where each lane has a short row, a warp's load then takes neighbouring rows.
  if (plan.reduces_innermost) plan.interleave(std::countr_zero(unsigned{kWarp}));
  Loop& loop = plan.loop;
  // Where slices cannot be cut, only narrow tiles give enough blocks.
  const int64_t widest =
      most_parts > 1 ? kWarp : std::clamp<int64_t>(loop.kept.packs / kBlockThreads, 1, kWarp);
  const auto side_by_side = static_cast<int64_t>(
      std::bit_ceil<uint64_t>(plan.reduces_innermost ? 1 : std::min(loop.kept.packs, widest)));
  // Threads that share a short row read whole sectors, which pays even with half as many packs.
  const int64_t fewest =
      plan.reduces_innermost ? std::min(2 * loop.reduced.packs / kThreadPacks, kThreadPacks) : 1;
  const int64_t worthwhile = std::max({loop.reduced.packs / kThreadPacks, fewest, int64_t{1}});
  loop.reducers = static_cast<int>(
      std::bit_floor<uint64_t>(std::min(worthwhile, kBlockThreads / side_by_side)));
  const int tile_packs = kBlockThreads / loop.reducers;
  loop.reducer_spacing = plan.reduces_innermost ? 1 : tile_packs;
  loop.tiles = Divisor(ceil_div<int64_t>(loop.kept.packs, tile_packs));
  plan.cut_slices(std::min({most_parts, kWantedBlocks / loop.tiles.value(),
                            loop.reduced.packs / loop.reducers / kPartPacksPerThread}));
}

// The loop must have been planned with one lane.
FlatLoop flattened(const Loop& loop, ShapeView extents, std::span<const Buffer> buffers,
                   int lanes) {
  FlatLoop flat{};
  static_cast<Loop&>(flat) = loop;
  const Dimension none{1, nullptr, 1, {}, {}};
  for (Dimension* last : {&flat.column, &flat.row}) {
    Space& rest = flat.kept;
    *last = std::exchange(rest.dimensions[rest.rank - 1], none);
    rest.rank = std::max(rest.rank - 1, 1);
  }
  const Dimension& plane = flat.kept.dimensions[flat.kept.rank - 1];
  flat.rows = Period(flat.column.extent);
  flat.planes = Period(flat.row.extent * flat.column.extent);
  flat.regular = Divisor(plane.extent * flat.row.extent * flat.column.extent);

  const int64_t size = product(extents);
  const Buffer* largest_broadcast = nullptr;
  for (size_t i = 0; i < buffers.size(); ++i) {
    const int64_t step = flat.column.strides[i];
    const int64_t row_jump = flat.row.strides[i] - step * flat.column.extent;
    const int64_t plane_jump = plane.strides[i] - flat.row.strides[i] * flat.row.extent;
    flat.steps[i] = {static_cast<int>(step), static_cast<int>(row_jump),
                     plane.extent == 1 ? 0 : static_cast<int>(plane_jump)};
    if (flat.sizes[i] >= size) continue;
    if (flat.sizes[i] > INT32_MAX) flat.regular = Divisor(flat.column.extent);
    if (largest_broadcast == nullptr || flat.sizes[i] > largest_broadcast->size()) {
      largest_broadcast = &buffers[i];
    }
  }

  flat.size = size;
  flat.flat_tiles =
      FlatTiles(largest_broadcast == nullptr ? Slicing{size, 1, 1, {}}
                                             : Slicings(extents, {&largest_broadcast, 1}).best(),
                lanes);
  return flat;
}

}  // namespace

void Generated::prepare(const Attributes& parameters) { load_kernels(parameters); }

void Generated::run(CudaStream stream) const {
  const auto team = static_cast<int>(call_.parameters().integer("team_threads"));
  const auto launch = [&](const std::string& entry, int64_t blocks, const void* loop) {
    const int64_t shape[] = {blocks, 1, 1, block_threads(team), 1, 1, 0};
    launch_kernel(call_.parameters(), entry, shape, stream, loop);
  };
  if (reduces_) {
    return run_stages(share_among_threads, [&](const std::string& entry, const Plan& plan) {
      launch(entry, plan.parts * plan.loop.tiles.value(), &plan.loop);
    });
  }
  if (product(call_.loop()) == 0) return;
  const Plan plan(axes_, invocation_.buffers, invocation_.values, 1);
  const FlatLoop flat = flattened(plan.loop, call_.loop(), invocation_.buffers, lanes_);
  if (team > 0) {
    const int64_t rows = block_threads(team) / team;
    return launch(invocation_.entry, ceil_div<int64_t>(flat.size, rows), &flat);
  }
  launch(invocation_.entry, flat.flat_tiles.count(), &flat);
}

}  // namespace gpuops::user
