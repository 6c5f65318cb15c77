#pragma once

#include <cstdint>
#include <cub/warp/warp_reduce.cuh>
#include <cub/warp/warp_scan.cuh>

#include "ops/order/moments.h"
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

  // Runs body(0) to body(count - 1) on one thread each, with all threads in step around it.
  template <class Body>
  __device__ void each(int count, Body body) const {
    sync();
    if (rank() < count) body(rank());
    sync();
  }

  // Every thread gets the total.
  template <class T>
  __device__ T sum(T value) const {
    typename cub::WarpReduce<T>::TempStorage unused;
    value = __shfl_sync(kWholeWarp, cub::WarpReduce<T>(unused).Sum(value), 0);
    return size_ == kWarp ? value : sum_of_warps(value, size_ / kWarp);
  }

  __device__ Moments sum(Moments own) const { return sum_each(*this, own); }

  // The total of the threads of lower rank.
  template <class T>
  __device__ T sum_before(T value) const {
    typename cub::WarpScan<T>::TempStorage unused;
    T running;
    cub::WarpScan<T>(unused).InclusiveSum(value, running);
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
