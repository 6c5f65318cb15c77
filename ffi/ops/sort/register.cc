#include "ops/sort/pieces.h"
#include "ops/sort/search.h"
#include "ops/sort/sort.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Sort>("sort_slices");
  registry.add_op<Search>("search_table");
  registry.add_op<RoundQueries>("search_rounding");
  registry.add_op<CopyPieces>("copy_pieces");
  registry.constants["longest_interleaved_sort"] = int64_t{Sort::kLongestInterleaved};
  registry.constants["search_sampling"] = int64_t{Search::kSampled};
  registry.constants["least_sort_tile"] = int64_t{Sort::kLeastTile};
  registry.constants["sort_count_bytes"] = int64_t{Sort::kCountBytes};
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
