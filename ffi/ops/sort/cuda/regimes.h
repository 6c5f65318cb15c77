#pragma once

#include "ops/sort/sort.h"

namespace gpuops::cuda {

// Returns false if a block cannot hold a slice.
bool merge_sort(const Sort& op, CudaStream stream);
void radix_sort(const Sort& op, CudaStream stream);

}  // namespace gpuops::cuda
