#include "ops/outliers/count.h"
#include "ops/outliers/mask.h"
#include "ops/outliers/select.h"
#include "ops/outliers/tree_count.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Mask>("notnear_center");
  registry.add_op<Count>("notnear_count");
  registry.add_op<Select>("notnear_select");
  registry.add_op<TreeCount>("tree_notnear_count");
  registry.constants["most_listed_dimensions"] = int64_t{Listing::kMostDimensions};
  registry.constants["shortest_select_span"] = Select::kShortestSpan;
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
