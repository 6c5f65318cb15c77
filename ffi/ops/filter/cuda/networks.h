#pragma once

#include "ops/filter/rank_filter.h"

namespace gpuops::cuda {

// Returns whether there is a selection network for this call.
bool filter_by_network(const RankFilter& op, CudaStream stream);

}  // namespace gpuops::cuda
