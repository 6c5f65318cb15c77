// An RMS norm and its gradient, with one block for each row.
#include <cstdint>

// Every thread gets the sum of all threads' values. A block is a whole number of warps.
__device__ float block_sum(float value) {
  extern __shared__ float warp_sums[];
  for (int distance = warpSize / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(0xffffffff, value, distance);
  }
  __syncthreads();
  if (threadIdx.x % warpSize == 0) warp_sums[threadIdx.x / warpSize] = value;
  __syncthreads();
  float sum = 0;
  for (int warp = 0; warp < blockDim.x / warpSize; ++warp) sum += warp_sums[warp];
  return sum;
}

template <typename T>
__global__ void rms_norm(const T* x, const T* w, T* y, float* scales, int64_t d, float eps) {
  x += blockIdx.x * d;
  y += blockIdx.x * d;
  float squares = 0;
  for (int64_t i = threadIdx.x; i < d; i += blockDim.x) squares += float(x[i]) * float(x[i]);
  const float scale = rsqrtf(block_sum(squares) / d + eps);
  for (int64_t i = threadIdx.x; i < d; i += blockDim.x) y[i] = float(x[i]) * scale * float(w[i]);
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
}

template <typename T>
__global__ void rms_norm_gradient(const T* x, const T* w, const float* scales, const T* dy, T* dx,
                                  int64_t d) {
  x += blockIdx.x * d;
  dy += blockIdx.x * d;
  dx += blockIdx.x * d;
  float along = 0;
  for (int64_t i = threadIdx.x; i < d; i += blockDim.x) {
    along += float(dy[i]) * float(w[i]) * float(x[i]);
  }
  const float scale = scales[blockIdx.x];
  along = block_sum(along) * scale * scale / d;
  for (int64_t i = threadIdx.x; i < d; i += blockDim.x) {
    dx[i] = scale * (float(dy[i]) * float(w[i]) - float(x[i]) * along);
  }
}
