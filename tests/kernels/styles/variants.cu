// Several versions of one kernel, beside a reference for the host and a library's handle.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cublasLt.h>
#include <stdio.h>

namespace cg = cooperative_groups;

static cublasLtHandle_t handle;

void mean(float* out, const float* in, int n) {
  std::vector<double> sums(1);
  for (int i = 0; i < n; ++i) sums[0] += in[i];
  *out = sums[0] / n;
}

__global__ void center_v1(at::PackedTensorAccessor32<float, 2> x) { x[0][0] = 0; }

__global__ void center_v2(float* __restrict__ out, const float* __restrict__ in,
                          const float* __restrict__ bias, int rows, int n) {
  const auto warp = cg::tiled_partition<32>(cg::this_thread_block());
  const int row = blockIdx.x * warp.meta_group_size() + warp.meta_group_rank();
  if (row >= rows) return;
  float sum = 0;
  for (int i = warp.thread_rank(); i < n; i += warp.size()) sum += in[row * n + i];
  const float mean = cg::reduce(warp, sum, cg::plus<float>{}) / n;
  for (int i = warp.thread_rank(); i < n; i += warp.size()) {
    __stcs(out + row * n + i, in[row * n + i] - mean + (bias != NULL ? bias[i] : 0));
  }
}
