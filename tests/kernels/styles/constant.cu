// Constant memory that the host fills, and some that the source does.
#include <cuda_runtime.h>

#define MOST_TAPS 16

static __constant__ float taps[MOST_TAPS];
__constant__ float window[64], offset;
__constant__ int kSigns[2] = {1, -1};

extern "C" void set_taps(const float* own) { cudaMemcpyToSymbol(taps, own, sizeof(taps)); }

__global__ void windowed(float* x) { x[threadIdx.x] *= window[threadIdx.x]; }

__global__ void correlate(const float* x, float* y, int n, int window) {
  for (int i = threadIdx.x; i < n - window + 1; i += blockDim.x) {
    float sum = offset;
    for (int j = 0; j < window; ++j) sum += taps[j] * x[blockIdx.x * n + i + j];
    y[blockIdx.x * (n - window + 1) + i] = sum * kSigns[i % 2];
  }
}
