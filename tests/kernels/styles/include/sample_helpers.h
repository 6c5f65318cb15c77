// Shared by a folder of samples, and mostly for the host.
#ifndef SAMPLE_HELPERS_H
#define SAMPLE_HELPERS_H

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

inline void check(cudaError_t status, const std::string& what) {
  if (status != cudaSuccess) throw std::runtime_error(what + ": " + cudaGetErrorString(status));
}
#define CHECK(call) check((call), #call)

inline __host__ __device__ float2 operator+(float2 a, float2 b) { return {a.x + b.x, a.y + b.y}; }
inline __host__ __device__ float2 operator*(float2 a, float b) { return {a.x * b, a.y * b}; }
inline __host__ __device__ uint tiles_for(uint size, uint tile) { return (size + tile - 1) / tile; }

#endif
