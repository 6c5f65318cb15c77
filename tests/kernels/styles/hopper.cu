// A cluster of two blocks, and an instruction that only sm_90a has.
#include <cooperative_groups.h>

constexpr int kBlocks = 2;

__global__ void __cluster_dims__(kBlocks, 1, 1) swap_halves(const float* x, float* y) {
  __shared__ float own[128];
  const auto cluster = cooperative_groups::this_cluster();
  asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
  own[threadIdx.x] = x[blockIdx.x * 128 + threadIdx.x];
  cluster.sync();
  const float* other = cluster.map_shared_rank(own, cluster.block_rank() ^ 1);
  y[blockIdx.x * 128 + threadIdx.x] = other[threadIdx.x];
  cluster.sync();
}
