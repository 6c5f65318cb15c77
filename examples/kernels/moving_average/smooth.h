#pragma once

#include <cstdint>

#ifdef __CUDACC__
__host__ __device__
#endif
    inline void smooth_row(const float* x, float* y, int64_t length, float decay) {
  float average = 0;
  for (int64_t i = 0; i < length; ++i) y[i] = average = decay * average + (1 - decay) * x[i];
}

struct CUstream_st;

// Returns CUDA's message if it refuses, or else null.
const char* smooth_on_cuda(CUstream_st* stream, const float* x, float* y, int64_t rows,
                           int64_t length, float decay);
