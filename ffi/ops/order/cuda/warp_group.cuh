#pragma once

#include <cstdint>

#include "ops/order/key_codec.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

// The warps of one block that work on one slice. Their number is chosen at run time, which rules
// out CUB's block primitives. Sums are taken in a fixed order.
class WarpGroup {
 public:
  static constexpr int kLargest = 512;
  // Barrier 0 is the whole block's.
  static constexpr int kMostPerBlock = 8;

  struct Memory {
    uint64_t of_warp[kLargest / kWarp];
  };

  __device__ WarpGroup(int size, Memory& memory) : size_(size), memory_(&memory) {}

  __device__ int size() const { return size_; }
  __device__ int rank() const { return threadIdx.x & (size_ - 1); }

  __device__ void sync() const {
    if (size_ == kWarp) return __syncwarp();
    __barrier_sync_count(1 + (threadIdx.x >> (__ffs(size_) - 1)), size_);
  }

  // Every thread gets the total.
  template <class T>
  __device__ T sum(T value) const {
#pragma unroll
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      value += __shfl_xor_sync(kWholeWarp, value, distance);
    }
    return size_ == kWarp ? value : sum_of_warps(value, size_ / kWarp);
  }

  __device__ Moments sum(Moments own) const { return sum_each(*this, own); }

  // The total of the threads of lower rank.
  template <class T>
  __device__ T sum_before(T value) const {
    T running = value;
#pragma unroll
    for (int distance = 1; distance < kWarp; distance *= 2) {
      const T earlier = __shfl_up_sync(kWholeWarp, running, distance);
      if (lane_index() >= distance) running += earlier;
    }
    return running - value + (size_ == kWarp ? 0 : sum_of_warps(running, rank() / kWarp));
  }

 private:
  __device__ __noinline__ static Moments sum_each(WarpGroup warps, Moments own) {
    return {warps.sum(own.below), warps.sum(own.count), warps.sum(own.sum), warps.sum(own.squares)};
  }

  // Adds up what the last lanes of the first `warps` hold.
  template <class T>
  __device__ T sum_of_warps(T value, int warps) const {
    T* of_warp = reinterpret_cast<T*>(memory_->of_warp);
    sync();
    if (lane_index() == kWarp - 1) of_warp[rank() / kWarp] = value;
    sync();
    T total = 0;
#pragma unroll 2
    for (int warp = 0; warp < warps; ++warp) total += of_warp[warp];
    return total;
  }

  int size_;
  SharedPointer<Memory> memory_;
};

}  // namespace gpuops::cuda
