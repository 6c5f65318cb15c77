// Kernels that a macro makes, names that one pastes, and braces that an #if unbalances.
#include <THC/THC.h>

#include <cfloat>

#define KERNEL_LOOP(i, n) \
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

__device__ float floor_op(float a, float b) {
#if __CUDA_ARCH__ >= 700
  if (b > -FLT_MAX) {
#else
  if (true) {
#endif
    return fmaxf(a, b);
  }
  return a;
}

#define DEFINE_KERNEL(name)                                                       \
  __global__ void name##_kernel(const int n, const float* a, float b, float* y) { \
    KERNEL_LOOP(i, n) { y[i] = name##_op(a[i], b); }                              \
  }
DEFINE_KERNEL(floor)

#if 0
This isn't C++ (yet.
#endif

int floor_launcher(THCState* state, int n) {
  floor_kernel<<<THCCeilDiv(n, 256), 256>>>(n, nullptr, 0, nullptr);
  return 1;
}
