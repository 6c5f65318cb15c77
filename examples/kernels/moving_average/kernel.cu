#include "smooth.h"

__global__ void smooth_rows(const float* x, float* y, int64_t rows, int64_t length, float decay) {
  const int64_t row = blockIdx.x * int64_t{blockDim.x} + threadIdx.x;
  if (row < rows) smooth_row(x + row * length, y + row * length, length, decay);
}

const char* smooth_on_cuda(cudaStream_t stream, const float* x, float* y, int64_t rows,
                           int64_t length, float decay) {
  smooth_rows<<<(rows + 127) / 128, 128, 0, stream>>>(x, y, rows, length, decay);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
