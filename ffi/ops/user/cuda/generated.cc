#include "ops/user/generated.h"

#include <algorithm>
#include <bit>

#include "ops/user/cuda/library.h"

namespace gpuops::user {
namespace {

// Many times what any GPU runs at once, so that the last wave costs little.
constexpr int64_t kWantedBlocks = 8192;
// The fewest packs for which it pays to have another thread, and another block.
constexpr int64_t kThreadPacks = 8;
constexpr int64_t kPartPacksPerThread = 16;
constexpr int64_t kWarp = 32;

// Neighbouring threads take neighbouring packs, whether those share a slice or not.
void share_among_threads(Plan& plan, int64_t most_parts) {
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

}  // namespace

void Generated::prepare(const Attributes& parameters) { load_kernels(parameters); }

void Generated::run(CudaStream stream) const {
  run_stages(share_among_threads, [&](const std::string& entry, const Plan& plan) {
    const int64_t shape[] = {plan.parts * plan.loop.tiles.value(), 1, 1, kBlockThreads, 1, 1, 0};
    launch_kernel(call_.parameters(), entry, shape, stream, &plan.loop);
  });
}

}  // namespace gpuops::user
