// The bodies of the CUDA kernels that jax_gpuops/_kernels/generated.py declares.
#pragma once

#include <cstdint>

#include "ops/user/headers/cuda_lanes.cuh"
// After the back end's header.
#include "ops/user/headers/buffers.h"

#define GPUOPS_ENTRY(name, ...)                                             \
  extern "C" __global__ void __launch_bounds__(gpuops::user::kBlockThreads) \
      name(const __grid_constant__ gpuops::user::Loop loop) {               \
    __VA_ARGS__(loop);                                                      \
  }

namespace gpuops::user {

template <class Body, int kLanes, class... Buffers>
__device__ __forceinline__ void map(const Loop& loop) {
  const int64_t index = int64_t{blockIdx.x} * kBlockThreads + threadIdx.x;
  if (index >= loop.kept.packs) return;
  [&](Buffers... buffers) { map_pack<Body, kLanes>(loop, index, buffers...); }(Buffers()...);
}

template <class Body, int kLanes, class... Buffers>
__device__ __forceinline__ void reduce(const Loop& loop) {
  const int64_t part = loop.tiles.quotient(blockIdx.x);
  const int64_t tile = blockIdx.x - part * loop.tiles.value();
  const int shift = __ffs(loop.reducers) - 1;
  const int in_tile =
      loop.reducer_spacing == 1 ? threadIdx.x >> shift : threadIdx.x & (loop.reducer_spacing - 1);
  const int64_t kept = tile * (kBlockThreads >> shift) + in_tile;
  [&](Buffers... buffers) {
    reduce_part<Body, kLanes>(loop, kept, part, reducer_index(loop), buffers...);
  }(Buffers()...);
}

}  // namespace gpuops::user
