#include "ops/filter/rank_filter.h"
#include "ops/filter/rolling.h"
#include "ops/filter/ties.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

void add_to(Registry& registry) {
  registry.add_op<RankFilter>("rank_filter");
  registry.add_op<RollingQuantile>("rolling_quantile");
  registry.add_op<WindowTies>("window_ties");
  registry.add_choices("window_statistic", RankFilter::kStatistics);
  registry.add_choices("window_interpolation", WindowQuantile::kMethods);
  registry.add_choices("window_sum", WindowTies::kSums);
  registry.constants["largest_window"] = int64_t{kLargestWindow};
  registry.constants["largest_shared_window"] = RankFilter::kLargestSharedWindow;
  registry.constants["workspace_tiles"] = RankFilter::kWorkspaceTiles;
  registry.constants["tile_to_window"] = RankFilter::kTileToWindow;
  registry.constants["rolling_tile"] = 1 << RollingQuantile::kTileLevel;
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
