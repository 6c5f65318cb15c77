// A C interface, with an array of structs that is updated in place, and a view by value.
#include "sample_helpers.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct __align__(16) {
  float2 position;
  float2 velocity;
} Particle;

typedef struct {
  Particle* const data;
  const size_t shape[2];
} View;

__global__ void drift(View view, float dt, int3 unused) {
  const size_t count = view.shape[0] * view.shape[1] / 4;
  for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x) {
    view.data[i].position = view.data[i].position + view.data[i].velocity * dt * unused.z;
  }
}

void drift_all(View view, float dt) { drift<<<64, 128>>>(view, dt, make_int3(0, 0, 1)); }

#ifdef __cplusplus
}
#endif
