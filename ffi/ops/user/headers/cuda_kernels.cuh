// The bodies of the CUDA kernels that jax_gpuops/_kernels/generated.py declares.
#pragma once

#include <cstdint>

#include "ops/user/headers/cuda_lanes.cuh"
#include "ops/user/headers/flat_loop.h"
#include "slices/cuda/broadcast.cuh"
// After the back end's header.
#include "ops/user/headers/buffers.h"
#include "ops/user/headers/totals.h"

#define GPUOPS_ENTRY(name, Parameter, ...)                                                       \
  extern "C" __global__ void __launch_bounds__(gpuops::user::block_threads(GPUOPS_TEAM_THREADS)) \
      name(const __grid_constant__ gpuops::user::Parameter loop) {                               \
    __VA_ARGS__(loop);                                                                           \
  }

namespace gpuops::user {

// The operands and results of `map`. The offset of one that spans the loop is the pack's index.

template <int kIndex, class Stored, int kLanes>
struct SpanningInput : Input<kIndex, Stored, kLanes> {
  template <class Pack>
  __device__ void fetch(const FlatLoop& loop, const Pack& pack, int) {
    this->staged[0].read(this->data(loop) + pack.index, 1, pack.lanes);
  }
};

template <int kIndex, class Stored, int kLanes>
struct BroadcastInput : Input<kIndex, Stored, kLanes> {
  template <class Pack>
  __device__ void fetch(const FlatLoop& loop, const Pack& pack, int) {
    const Stored* first = this->address(loop, pack);
    if (pack.lanes == 1) return this->staged[0].read(first, 0, 1);
    this->staged[0].packed = cuda::load_broadcast<kLanes>(first, loop.steps[kIndex], pack.row_ends,
                                                          pack.plane_ends, this->end(loop));
  }
};

template <int kIndex, class Stored, int kLanes, bool kUpdates>
struct SpanningOutput : Buffer<kIndex, Stored> {
  static constexpr bool kIsUpdated = kUpdates;
  Staging<Stored, kLanes> staged;

  template <class Pack>
  __device__ void fetch(const FlatLoop& loop, const Pack& pack, int) {
    if constexpr (kIsUpdated) staged.read(this->data(loop) + pack.index, 1, pack.lanes);
  }
  __device__ Assignable<Stored, kIsUpdated> lanes(int) {
    return {kIsUpdated ? staged.contents() : staged.space()};
  }
  template <class Pack>
  __device__ void flush(const FlatLoop& loop, const Pack& pack, int64_t) {
    staged.write(this->data(loop) + pack.index, pack.lanes);
  }
};

template <class Body, int kLanes, class... Buffers>
__device__ __forceinline__ void map(const FlatLoop& loop) {
  [&](Buffers... buffers) {
    (buffers.start(loop), ...);
    const Body body(loop.arguments);
    const auto run = [&](int64_t index, int lanes) {
      const auto pack = loop.pack_at<sizeof...(Buffers)>(index, lanes);
      (buffers.fetch(loop, pack, 0), ...);
      run_lanes<kLanes>(body, lanes, buffers.lanes(0)...);
      (buffers.flush(loop, pack, 0), ...);
    };
    const Path path = loop.flat_tiles.path<kLanes>(blockIdx.x, threadIdx.x);
    // The body may be long, so a thread has only one pack in flight.
#pragma unroll 1
    for (int step = 0; step < path.count; ++step) {
      const int64_t index = path.index[step];
      const int64_t left = loop.size - index;
      if (left >= kLanes && (loop.regular.value() == loop.size ||
                             loop.regular.remainder(index) + kLanes <= loop.regular.value())) {
        run(index, kLanes);
      } else if constexpr (kLanes > 1) {
#pragma unroll 1
        for (int lane = 0; lane < kLanes && lane < left; ++lane) run(index + lane, 1);
      }
    }
  }(Buffers()...);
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
