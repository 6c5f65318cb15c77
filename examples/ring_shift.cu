// Writes this GPU's elements into the inbox of the next PE in the ring.
#include <nvshmem.h>

__global__ void send_right(float* inbox, const float* x, long long n) {
  const int right = (nvshmem_my_pe() + 1) % nvshmem_n_pes();
  const long long i = blockIdx.x * 256ll + threadIdx.x;
  if (i < n) nvshmem_float_p(inbox + i, x[i], right);
}
