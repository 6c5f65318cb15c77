#include "ops/segment/objects.h"
#include "ops/segment/segment.h"
#include "runtime/registry.h"

namespace gpuops::segment {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Accumulate>("segment_accumulate");
  registry.add_op<Finish>("segment_finish");
  registry.add_op<SortAndReduce>("segment_sort_and_reduce");
  registry.add_op<TallyObjects>("tally_objects");
  registry.add_op<FinishObjects>("finish_objects");
  registry.add_choices("segment_reductions", kReductions);
  registry.constants["segment_chunk"] = SortAndReduce::kChunk;
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops::segment
