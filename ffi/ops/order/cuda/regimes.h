// The ways to solve a Statistic on a GPU. Those that return false do not suit the call or the GPU.
#pragma once

#include "ops/order/statistic.h"

namespace gpuops::cuda {

// A thread sorts a slice.
template <class Parameters>
bool solve_short(const Statistic<Parameters>& op, CudaStream stream);
// A team selects a few ranks of a slice in shared memory.
bool solve_selected(const Statistic<QuantileParameters>& op, CudaStream stream);
// Blocks select a few ranks of neighbouring slices, in a few passes over them.
bool solve_in_strips(const Statistic<QuantileParameters>& op, CudaStream stream);
// A team sorts a slice in shared memory.
template <class Parameters>
bool solve_merged(const Statistic<Parameters>& op, CudaStream stream);
// Groups of blocks stream a slice from device memory.
template <class Parameters>
void solve_streamed(const Statistic<Parameters>& op, CudaStream stream);

}  // namespace gpuops::cuda
