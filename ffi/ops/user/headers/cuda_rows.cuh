// The CUDA kernel around a `rowwise` body.
#pragma once

#include <cstdint>

#include "ops/user/headers/cuda_kernels.cuh"
#include "ops/user/headers/rows.h"

namespace gpuops::user {

// A part of a warp, a warp, or a whole block.
template <int kThreads>
struct Threads {
  static constexpr int kCount = kThreads;
  static constexpr int kInWarp = kThreads < kWarpThreads ? kThreads : kWarpThreads;

  __device__ static int own() { return threadIdx.x % kThreads; }

  __device__ static void wait() {
    if constexpr (kThreads > kWarpThreads) {
      __syncthreads();
    } else {
      __syncwarp(members());
    }
  }

  // All get the same bits.
  template <class Op, class V>
  __device__ static V across(V value) {
    value = in_groups<Op, kInWarp>(value);
    if constexpr (kThreads > kWarpThreads) {
      constexpr int kWarps = kThreads / kWarpThreads;
      __shared__ Words<V> of_warps[kWarps];
      __syncthreads();
      if (threadIdx.x % kWarpThreads == 0) of_warps[threadIdx.x / kWarpThreads].put(value);
      __syncthreads();
      value = in_groups<Op, kWarps>(of_warps[threadIdx.x % kWarps].get());
    }
    return value;
  }

 private:
  __device__ static uint32_t members() {
    return ~0u >> (kWarpThreads - kInWarp) << (threadIdx.x % kWarpThreads / kInWarp * kInWarp);
  }

  template <class Op, int kGroup, class V>
  __device__ static V in_groups(V value) {
#pragma unroll
    for (int distance = kGroup / 2; distance > 0; distance /= 2) {
      value = Op::combine(value, moved(value, [=](uint32_t word) {
                            return __shfl_xor_sync(members(), word, distance);
                          }));
    }
    return value;
  }
};

// An operand or a result with core dimensions, whose rows all lie alike against kAlignment bytes.
template <int kIndex, class Stored, int kAlignment>
struct RowArray : Core<kIndex, Stored> {
  __device__ static bool is_aligned(const Loop& loop) {
    return cuda::is_aligned(RowArray::data(loop), kAlignment);
  }
  __device__ Stored* aligned() const {
    return static_cast<Stored*>(__builtin_assume_aligned(this->own[0].first, kAlignment));
  }
};

template <class Body, class Team, class... Buffers>
__device__ __forceinline__ void map_rows(const FlatLoop& loop) {
  using Threads = typename Team::Threads;
  constexpr int kRows = block_threads(Threads::kCount) / Threads::kCount;
  const int64_t row = int64_t{blockIdx.x} * kRows + (kRows > 1 ? threadIdx.x / Threads::kCount : 0);
  if (row >= loop.spans.size) return;
  const auto is_aligned = [&](const auto& buffer) {
    if constexpr (requires { buffer.aligned(); }) return buffer.is_aligned(loop);
    return true;
  };
  const auto aligned = [](auto& buffer) {
    if constexpr (requires { buffer.aligned(); }) {
      return buffer.aligned();
    } else {
      return buffer.lanes(0)[0];
    }
  };
  [&](Buffers... buffers) {
    (buffers.start(loop), ...);
    const Body body(loop.arguments);
    const auto pack = loop.pack_at<sizeof...(Buffers)>(row, 1);
    (buffers.fetch(loop, pack, 0), ...);
    // XLA may pass a slice where it lies.
    if ((is_aligned(buffers) && ...)) {
      body(aligned(buffers)...);
    } else {
      body(buffers.lanes(0)[0]...);
    }
    // All must have read what one overwrites.
    if constexpr ((Buffers::kIsUpdated || ...)) Threads::wait();
    if (Threads::own() == 0) (buffers.flush(loop, pack, 0), ...);
  }(Buffers()...);
}

}  // namespace gpuops::user
