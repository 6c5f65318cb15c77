// A table travels in a kernel's parameters, since a CUDA graph cannot replay a copy from the host.
#include <algorithm>

#include "runtime/cuda/launch.cuh"
#include "slices/leaves.h"

namespace gpuops {
namespace {

constexpr int kLeavesPerLaunch = 256;

struct SomeLeaves {
  Leaf leaves[kLeavesPerLaunch];
};

__global__ void copy_leaves(const __grid_constant__ SomeLeaves from, Leaf* to) {
  to[blockIdx.x] = from.leaves[blockIdx.x];
}

}  // namespace

Leaves LeafList::on_device(Workspace& workspace, CudaStream stream) const {
  Leaf* table = workspace.take<Leaf>(leaves_.count);
  SomeLeaves some{};
  for (int first = 0; first < leaves_.count; first += kLeavesPerLaunch) {
    const int count = std::min(leaves_.count - first, kLeavesPerLaunch);
    std::copy_n(&table_[first], count, some.leaves);
    cuda::launch(copy_leaves, {count, 1}, stream, some, table + first);
  }
  Leaves copy = leaves_;
  copy.table = table;
  return copy;
}

}  // namespace gpuops
