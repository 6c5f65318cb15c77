#include "ops/user/generated.h"

#include <algorithm>

#include "ops/user/cpu/library.h"
#include "ops/user/headers/map_tile.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"
#include "slices/cpu/expansion.h"

namespace gpuops::user {
namespace {

// A body may do far more than read, so tasks are smaller than those of the other ops.
constexpr int64_t kTaskElements = int64_t{1} << 15;
// Enough for any pool. It must not depend on this one, or the order of a sum would.
constexpr int64_t kWantedTasks = 1024;

// Where one thread's tiles have a buffer's elements, or for one with core dimensions their
// addresses.
class Source {
 public:
  struct Plan {
    cpu::TiledBuffer tiled;
    Shape cores;

    Plan(const Buffer& buffer, const cpu::Tiling& tiling)
        : tiled(buffer, tiling, buffer.core.empty() ? tiling.shape() : ShapeView()),
          cores(buffer.core.empty() ? Shape() : cpu::offsets_of(tiling.shape(), buffer.strides)) {}
  };

  explicit Source(const Plan& plan) : plan_(plan), reader_(plan.tiled), cores_(plan.cores.size()) {}

  void* at(const cpu::Tile& tile) {
    if (cores_.empty()) return const_cast<void*>(reader_.read(tile, tile.size));
    std::byte* origin = plan_.tiled.origin(tile);
    if (origin != cores_[0]) {
      const int bytes = plan_.tiled.buffer.type.bytes;
      cpu::vectorized([=, this] {
        std::ranges::transform(plan_.cores, cores_.begin(),
                               [=](int64_t offset) { return origin + offset * bytes; });
      });
    }
    return static_cast<void*>(cores_.data());
  }

 private:
  const Plan& plan_;
  cpu::TileReader reader_;
  std::vector<void*> cores_;
};

void map(const ThreadPool& pool, const Call& call, const Invocation& invocation,
         int64_t task_elements) {
  const std::vector<Buffer>& buffers = invocation.buffers;
  const int64_t size = product(call.loop());
  if (size == 0) return;
  // In strips, the largest broadcast operand is expanded once for many tiles.
  const Buffer* kept = &*std::ranges::max_element(buffers, {}, [&](const Buffer& each) {
    return each.size() < size * each.core_size() ? each.size() : 0;
  });
  const int widest =
      std::ranges::max(buffers, {}, [](auto& each) { return each.type.bytes; }).type.bytes;
  const cpu::Tiling tiling(call.loop(), std::min(cpu::Tiling::size_for(widest), task_elements),
                           {&kept, 1});
  std::vector<Source::Plan> plans;
  plans.reserve(buffers.size());
  for (const Buffer& each : buffers) plans.emplace_back(each, tiling);
  using Kernel = void (*)(const MapTile&, int64_t, int64_t);
  const auto kernel = reinterpret_cast<Kernel>(find_function(call.parameters(), invocation.entry));

  const int64_t grain = tiling.grain(pool, task_elements);
  cpu::parallel_for(pool, tiling.count(), grain, [&](int64_t first, int64_t last) {
    std::vector<Source> sources(plans.begin(), plans.end());
    const size_t operand_count = call.operands("operands").size();
    MapTile own{as_arguments(buffers, invocation.values), {}, 0};
    for (int64_t index = first; index < last; ++index) {
      const cpu::Tile tile = tiling[index];
      own.streams = 0;
      for (size_t i = 0; i < sources.size(); ++i) {
        own.data[i] = sources[i].at(tile);
        const cpu::TiledBuffer& tiled = plans[i].tiled;
        if (i < operand_count && own.data[i] == tiled.origin(tile)) {
          own.next[own.streams++] = {reinterpret_cast<char*>(tiled.origin(tiling[index + 1])),
                                     tiled.buffer.type.bytes};
        }
      }
      kernel(own, 0, tile.size);
    }
  });
}

}  // namespace

void Generated::run(const ThreadPool& pool) const {
  int64_t core_size = 1;
  for (const Buffer& each : invocation_.buffers) {
    if (each.size() > each.core_size()) core_size = std::max(core_size, each.core_size());
  }
  if (!reduces_) return map(pool, call_, invocation_, ceil_div(kTaskElements, core_size));

  const auto task_packs = [&](const Loop& loop) { return kTaskElements / loop.lanes / core_size; };

  const auto share = [&](Plan& plan, int64_t most_parts) {
    const Loop& loop = plan.loop;
    const int64_t tasks = loop.reduced.packs / std::max<int64_t>(task_packs(loop), 1);
    plan.cut_slices(std::min({most_parts, tasks, kWantedTasks / loop.kept.packs}));
  };
  run_stages(share, [&](const std::string& entry, const Plan& plan) {
    using Kernel = void (*)(const Loop&, int64_t, int64_t);
    const auto kernel = reinterpret_cast<Kernel>(find_function(call_.parameters(), entry));
    const Loop& loop = plan.loop;
    const int64_t grain = task_packs(loop) / std::max<int64_t>(loop.part_packs, 1);
    cpu::parallel_for(pool, plan.parts * loop.kept.packs, std::max<int64_t>(grain, 1),
                      [&](int64_t begin, int64_t end) { kernel(loop, begin, end); });
  });
}

}  // namespace gpuops::user
