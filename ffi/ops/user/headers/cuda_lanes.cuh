// A CUDA thread keeps a pack in registers.
#pragma once

#include <cstdint>

#include "ops/user/headers/elements.h"
#include "ops/user/headers/loop.h"
#include "slices/cuda/pack.cuh"

namespace gpuops::user {

// The packs that a reducing thread has in flight.
inline constexpr int kUnroll = GPUOPS_PACKS_IN_FLIGHT;

template <class Stored, int kLanes>
class Staging {
 public:
  using Vector = cuda::Pack<Stored, kLanes>;
  Vector packed;

  // It stays packed until `contents`, so that no load waits for the one before.
  __device__ void read(const Stored* first, int64_t stride, int lanes) {
    if (is_vector(first, stride, lanes)) {
      packed = *reinterpret_cast<const Vector*>(first);
    } else if (kLanes > 1 && stride == 0 && lanes > 0) {
      packed = Vector::filled(*first);
    } else {
      packed = Vector::from_lanes(
          [&](int lane) { return lane < lanes ? first[lane * stride] : Stored{}; });
    }
  }

  // The same for a pack that may start anywhere, in an array that ends at `end`. To realign it
  // makes the next load wait, which pays only for narrow elements.
  __device__ void read(const Stored* first, int64_t stride, int lanes, const Stored* end) {
    if (sizeof(Stored) < 4 && kLanes > 1 && !is_vector(first, stride, lanes) && stride == 1 &&
        lanes > 0 && Vector::is_loaded_before(first, end)) {
      packed = Vector::load_unaligned(first);
    } else {
      read(first, stride, lanes);
    }
  }

  __device__ Stored* contents() {
    memcpy(lanes_, &packed, sizeof(packed));
    return lanes_;
  }

  __device__ Stored* space() { return lanes_; }

  __device__ void write(Stored* first, int lanes) {
    if (is_vector(first, 1, lanes)) {
      memcpy(&packed, lanes_, sizeof(packed));
      *reinterpret_cast<Vector*>(first) = packed;
      return;
    }
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < lanes) first[lane] = lanes_[lane];
    }
  }

 private:
  __device__ static bool is_vector(const Stored* first, int64_t stride, int lanes) {
    const bool is_aligned = reinterpret_cast<uintptr_t>(first) % alignof(Vector) == 0;
    return kLanes > 1 && is_aligned && stride == 1 && lanes == kLanes;
  }

  Stored lanes_[kLanes];
};

template <class Stored, int kLanes>
__device__ void write_lanes(const Stored (&values)[kLanes], int lanes, Stored* first,
                            int64_t stride) {
  using Vector = cuda::Pack<Stored, kLanes>;
  if (lanes == 1) {
    *first = values[0];
  } else if (stride == 1) {
    Vector::from_lanes([&](int lane) { return values[lane]; }).store(first, lanes);
  } else {
#pragma unroll
    for (int lane = 0; lane < kLanes; ++lane) {
      if (lane < lanes) first[lane * stride] = values[lane];
    }
  }
}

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

// Any value, as threads can pass it to each other.
template <class Value>
struct Words {
  static constexpr int kCount = (sizeof(Value) + 3) / 4;
  uint32_t words[kCount];

  __device__ void put(const Value& value) { memcpy(words, &value, sizeof(Value)); }
  __device__ Value get() const {
    Value value;
    memcpy(&value, words, sizeof(Value));
    return value;
  }
};

template <class Value, class Move>
__device__ __forceinline__ Value moved(const Value& value, Move move) {
  Words<Value> own{};
  own.put(value);
#pragma unroll
  for (uint32_t& word : own.words) word = move(word);
  return own.get();
}

// Merges a lane's totals of the threads that share a part, in a fixed order. Returns whether this
// thread has the result.
template <class Totals>
__device__ __forceinline__ bool merge_threads(const Loop& loop, Totals& totals, int lane) {
  using State = typename Totals::State;
  // A larger state passes through shared memory in pieces.
  constexpr int kWords = Words<State>::kCount, kPiece = kWords < 16 ? kWords : 16;
  __shared__ uint32_t memory[kPiece][kBlockThreads];
  const int reducer = reducer_index(loop);
  int half = loop.reducers / 2;
  if (half * loop.reducer_spacing >= kWarpThreads) {
#pragma unroll 1
    for (; half * loop.reducer_spacing >= kWarpThreads; half /= 2) {
      Words<State> other{};
      other.put(totals.state_of(lane));
#pragma unroll
      for (int first = 0; first < kWords; first += kPiece) {
        // Each thread's place is written in one step alone, so that a piece needs one barrier.
        if (first > 0) __syncthreads();
#pragma unroll
        for (int i = 0; i < kPiece && first + i < kWords; ++i) {
          if (reducer >= half && reducer < 2 * half)
            memory[i][threadIdx.x] = other.words[first + i];
        }
        __syncthreads();
#pragma unroll
        for (int i = 0; i < kPiece && first + i < kWords; ++i) {
          if (reducer < half)
            other.words[first + i] = memory[i][threadIdx.x + half * loop.reducer_spacing];
        }
      }
      if (reducer < half) totals.merge(lane, other.get());
    }
    __syncthreads();
  }
#pragma unroll 1
  for (; half > 0; half /= 2) {
    const State other = moved(totals.state_of(lane), [&](uint32_t word) {
      return __shfl_down_sync(~0u, word, half * loop.reducer_spacing);
    });
    if (reducer < half) totals.merge(lane, other);
  }
  return reducer == 0;
}

}  // namespace gpuops::user
