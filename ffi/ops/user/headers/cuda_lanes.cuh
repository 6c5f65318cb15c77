// A CUDA thread keeps a pack in registers.
#pragma once

#include <cstdint>

#include "ops/user/headers/elements.h"
#include "ops/user/headers/loop.h"

namespace gpuops::user {

// The packs that a reducing thread has in flight.
inline constexpr int kUnroll = GPUOPS_PACKS_IN_FLIGHT;

template <int kBytes>
struct alignas(kBytes < 16 ? kBytes : 16) Bits {
  uint32_t words[kBytes / 4];
};
template <>
struct Bits<2> {
  uint16_t word;
};
template <>
struct Bits<1> {
  uint8_t word;
};

template <class Stored, int kLanes>
class Staging {
 public:
  // It stays packed until `contents`, so that no load waits for the one before.
  __device__ void read(const Stored* first, int64_t stride, int lanes) {
    if (is_vector(first, stride, lanes)) {
      bits_ = *reinterpret_cast<const Vector*>(first);
      return;
    }
    if (kLanes > 1 && stride == 0 && lanes > 0) {
      const Stored repeated = *first;
      for (Stored& lane : lanes_) lane = repeated;
    } else {
#pragma unroll
      for (int lane = 0; lane < kLanes; ++lane) {
        lanes_[lane] = lane < lanes ? first[lane * stride] : Stored{};
      }
    }
    memcpy(&bits_, lanes_, sizeof(bits_));
  }

  __device__ const Stored* contents() {
    memcpy(lanes_, &bits_, sizeof(bits_));
    return lanes_;
  }

  __device__ void open(Stored*, int64_t) {}
  __device__ Stored* space() { return lanes_; }

  __device__ void write(Stored* first, int64_t stride, int lanes) {
    if (is_vector(first, stride, lanes)) {
      memcpy(&bits_, lanes_, sizeof(bits_));
      *reinterpret_cast<Vector*>(first) = bits_;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < lanes) first[lane * stride] = lanes_[lane];
    }
  }

 private:
  using Vector = Bits<kLanes * sizeof(Stored)>;

  __device__ static bool is_vector(const Stored* first, int64_t stride, int lanes) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(first) % alignof(Vector) == 0;
    return kLanes > 1 && is_aligned && stride == 1 && lanes == kLanes;
  }

  Vector bits_;
  Stored lanes_[kLanes];
};

template <int kLanes>
__device__ constexpr int lanes_in_use(const Loop&) {
  return kLanes;
}

// A full pack gets code of its own, with no test for each lane.
template <int kLanes, class Function>
__device__ __forceinline__ void with_count(int count, const Function& function) {
  if (count == kLanes) {
    function(kLanes);
  } else if (kLanes > 1) {
    function(count);
  }
}

template <int kLanes, class Body, class... Lanes>
__device__ __forceinline__ void run_lanes(const Body& body, int count, Lanes... lanes) {
#pragma unroll
  for (int lane = 0; lane < kLanes; ++lane) {
    if (lane < count) body(lanes[lane]...);
  }
}

__device__ inline int reducer_index(const Loop& loop) {
  return threadIdx.x >> (__ffs(loop.reducer_spacing) - 1) & (loop.reducers - 1);
}

template <class Stored>
__device__ __forceinline__ Stored shuffled_down(Stored value, int distance) {
  uint32_t words[(sizeof(Stored) + 3) / 4] = {};
  memcpy(words, &value, sizeof(Stored));
  for (uint32_t& word : words) word = __shfl_down_sync(~0u, word, distance);
  memcpy(&value, words, sizeof(Stored));
  return value;
}

// Merges the totals of the threads that share a part, in a fixed order. Returns whether this thread
// has the result.
template <class Total, class Stored>
__device__ __forceinline__ bool merge_threads(const Loop& loop, Stored& total) {
  __shared__ Bits<16> memory[kBlockThreads * sizeof(Stored) / 16];
  Stored* own = reinterpret_cast<Stored*>(memory) + threadIdx.x;
  const int reducer = reducer_index(loop);
  int half = loop.reducers / 2;
  if (half * loop.reducer_spacing >= warpSize) {
#pragma unroll 1
    for (; half * loop.reducer_spacing >= warpSize; half /= 2) {
      // Each place is written in one step alone, so one barrier a step will do.
      if (reducer >= half && reducer < 2 * half) *own = total;
      __syncthreads();
      if (reducer < half) Total::merge(total, own[half * loop.reducer_spacing]);
    }
    __syncthreads();
  }
#pragma unroll 1
  for (; half > 0; half /= 2) {
    const Stored other = shuffled_down(total, half * loop.reducer_spacing);
    if (reducer < half) Total::merge(total, other);
  }
  return reducer == 0;
}

}  // namespace gpuops::user
