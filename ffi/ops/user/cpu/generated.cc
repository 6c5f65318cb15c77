#include "ops/user/generated.h"

#include <algorithm>

#include "ops/user/cpu/library.h"
#include "runtime/cpu/parallel.h"

namespace gpuops::user {
namespace {

// A body may do far more than read, so tasks are smaller than those of the other ops.
constexpr int64_t kTaskElements = int64_t{1} << 15;
// Enough for any pool. It must not depend on this one, or the order of a sum would.
constexpr int64_t kWantedTasks = 1024;

}  // namespace

void Generated::run(const ThreadPool& pool) const {
  int64_t core_size = 1;
  for (const Buffer& each : invocation_.buffers) {
    if (each.size() > each.core_size()) core_size = std::max(core_size, each.core_size());
  }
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
