#include "ops/top/fraction.h"
#include "ops/top/nucleus.h"
#include "ops/top/threshold.h"
#include "ops/top/top_k.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

template <bool kIsMask>
struct TopKAs : TopK {
  explicit TopKAs(const Call& call) : TopK(call, kIsMask) {}
};

void add_to(Registry& registry) {
  registry.add_op<TopKAs<false>>("top_k_list");
  registry.add_op<TopKAs<true>>("top_k_flags");
  registry.add_op<Tally>("top_k_tally");
  registry.add_op<Take>("top_k_take");
  registry.add_op<FractionToCount>("top_k_fraction");
  registry.add_op<NucleusSize>("top_p_size");
  registry.add_op<WeighBins>("top_p_weigh");
  registry.add_op<NarrowToBin>("top_p_narrow");
  registry.constants["most_nucleus_bits"] = int64_t{NucleusLevel::kMostBits};
  registry.constants["searched_bytes"] = int64_t{TopK::kSearchedBytes};
  registry.constants["sorted_bytes"] = int64_t{TopK::kSortedBytes};
  registry.constants["most_levels"] = int64_t{TopK::kMostLevels};
  registry.constants["fewest_group_bits"] = int64_t{TopK::kFewestGroupBits};
  registry.constants["most_group_bits"] = int64_t{TopK::kMostGroupBits};
  registry.constants["level_alignment"] = int64_t{TopK::kLevelAlignment};
  registry.constants["tallied_chunk"] = int64_t{Chunks::kLength};
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
