#include "ops/histogram/histogram.h"
#include "runtime/registry.h"

namespace gpuops {
namespace {

void add_to(Registry& registry) {
  registry.add_op<Histogram>("histogram");
  registry.add_op<Extremes>("histogram_extremes");
  registry.constants["most_bins"] = Histogram::kMostBins;
  registry.constants["binning_bytes"] = Histogram::kBinningBytes;
}

const Family kFamily(add_to);

}  // namespace
}  // namespace gpuops
