// An overload for each dtype, with macros for keywords and for instantiations.
#include <cuda_fp16.h>

#include "cublas_v2.h"

#define DEVICE_INLINE __device__ __forceinline__
#define BOUNDS(n) __launch_bounds__(n)

DEVICE_INLINE float squared(float x) { return x * x; }
DEVICE_INLINE __half2 squared(__half2 x) { return __hmul2(x, x); }
DEVICE_INLINE c10::BFloat16 squared(c10::BFloat16 x) { return x * x; }

__global__ void BOUNDS(256) square(const float* x, float* y, int n) {
  if (const int i = blockIdx.x * 256 + threadIdx.x; i < n) y[i] = squared(x[i]);
}

template <typename T>
void launch_square(const T* x, T* y, int n, cudaStream_t stream) {
  square<<<(n + 255) / 256, 256, 0, stream>>>(x, y, n);
}

#define INSTANTIATE(T) template void launch_square<T>(const T*, T*, int, cudaStream_t);
INSTANTIATE(float)
#ifdef HALF_AVAILABLE
INSTANTIATE(__half2)
#endif

__global__ void BOUNDS(256) square(const __half2* x, __half2* y, int n) {
  if (const int i = blockIdx.x * 256 + threadIdx.x; i < n / 2) y[i] = squared(x[i]);
}
