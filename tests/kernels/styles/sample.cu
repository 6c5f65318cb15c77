// A program with a main, whose helpers are in another folder.
#include <sample_helpers.h>

#include <iostream>
#include <vector>

using namespace std;

template <int TILE>
__global__ void multiply(float* c, float* a, float* b, int m, int k, int n) {
  __shared__ float left[TILE][TILE], right[TILE][TILE];
  a += blockIdx.z * m * k, b += blockIdx.z * k * n, c += blockIdx.z * m * n;
  const int row = blockIdx.y * TILE + threadIdx.y, column = blockIdx.x * TILE + threadIdx.x;
  float sum = 0;
  for (uint tile = 0; tile < tiles_for(k, TILE); ++tile) {
    const int across = tile * TILE + threadIdx.x, down = tile * TILE + threadIdx.y;
    left[threadIdx.y][threadIdx.x] = row < m && across < k ? a[row * k + across] : 0;
    right[threadIdx.y][threadIdx.x] = down < k && column < n ? b[down * n + column] : 0;
    __syncthreads();
#pragma unroll
    for (int i = 0; i < TILE; ++i) sum += left[threadIdx.y][i] * right[i][threadIdx.x];
    __syncthreads();
  }
  if (row < m && column < n) c[row * n + column] = sum;
}

int main() {
  vector<float> ones(256, 1);
  float* device;
  CHECK(cudaMalloc(&device, 2048));
  CHECK(cudaMemcpy(device, ones.data(), 1024, cudaMemcpyHostToDevice));
  multiply<16><<<1, dim3(16, 16)>>>(device + 256, device, device, 16, 16, 16);
#pragma omp parallel for
  for (int i = 0; i < 2; ++i) cout << "That's it: }" << endl;
}
