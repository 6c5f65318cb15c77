// The peer of notnear_select: CUB's DeviceSelect on indices, with the predicate fused in.
#include <thrust/iterator/counting_iterator.h>

#include <cub/device/device_select.cuh>

struct Outside {
  const float* x;
  float radius;

  __device__ bool operator()(int index) const { return x[index] < -radius || x[index] > radius; }
};

// With no workspace, this only sets `bytes`.
extern "C" int select_outside(void* workspace, size_t* bytes, const float* x, int size,
                              float radius, int* indices, int* count) {
  return cub::DeviceSelect::If(workspace, *bytes, thrust::counting_iterator<int>(0), indices, count,
                               size, Outside{x, radius});
}
