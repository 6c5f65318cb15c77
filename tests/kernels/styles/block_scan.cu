// CUB on the device, and Thrust on the host.
#include <thrust/device_vector.h>
#include <thrust/scan.h>

#include <cub/cub.cuh>

template <typename T, int kLength, int kItems>
__launch_bounds__(kLength / kItems) __global__ void running_sum(const T* in, T* out) {
  using Scan = cub::BlockScan<T, kLength / kItems>;
  __shared__ typename Scan::TempStorage storage;
  T items[kItems];
  cub::LoadDirectBlocked(threadIdx.x, in + blockIdx.x * kLength, items);
  Scan(storage).InclusiveSum(items, items);
  cub::StoreDirectBlocked(threadIdx.x, out + blockIdx.x * kLength, items);
}

template __global__ void running_sum<int, 128, 4>(const int*, int*);

void expected(thrust::device_vector<int>& values) {
  thrust::inclusive_scan(values.begin(), values.end(), values.begin());
}
