#pragma once

#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#include "ops/order/moments.h"
#include "ops/order/ranks.h"
#include "runtime/cuda/launch.cuh"

namespace gpuops::cuda {

inline constexpr int kLargestWarpGroup = 512;
// Of those that have several warps. Each needs a barrier, beside the block's own, and sm_120 has
// only 24 for the four blocks that a multiprocessor may hold.
inline constexpr int kMostWarpGroups = 4;

// The Team of a GPU: the warps of one block that work on one slice. Unless they are the whole
// block, their number is chosen at run time, which rules out CUB's block primitives. Sums are taken
// in a fixed order.
template <bool kIsBlock>
class WarpGroup {
 public:
  __host__ __device__ static int memory_bytes(int size) {
    return size * sizeof(uint64_t) + size / kWarp * sizeof(Sums);
  }

  __device__ WarpGroup(int size, uint64_t* memory) : size_(size), memory_(memory) {}

  __device__ int size() const { return kIsBlock ? kLargestWarpGroup : size_; }
  __device__ int rank() const { return kIsBlock ? threadIdx.x : threadIdx.x & (size_ - 1); }

  __device__ void sync() const {
    if constexpr (kIsBlock) return __syncthreads();
    if (size_ == kWarp) return __syncwarp();
    // An id that is not a constant would make ptxas reserve all 16.
    static_assert(kMostWarpGroups == 4);
    asm volatile(
        "{ .reg .pred p;\n"
        "  setp.eq.u32 p, %0, 0; @p barrier.sync 1, %1;\n"
        "  setp.eq.u32 p, %0, 1; @p barrier.sync 2, %1;\n"
        "  setp.eq.u32 p, %0, 2; @p barrier.sync 3, %1;\n"
        "  setp.eq.u32 p, %0, 3; @p barrier.sync 4, %1; }"
        :
        : "r"(threadIdx.x >> (__ffs(size_) - 1)), "r"(size_)
        : "memory");
  }

  template <class Body>
  __device__ void each(int count, Body body) const {
    sync();
#pragma unroll 1
    for (int i = rank(); i < count; i += size()) body(i);
    sync();
  }

  __device__ int chunks(int) const { return size(); }

  template <class SizeOf>
  __device__ const uint64_t* accumulate(int chunks, bool wide, SizeOf size_of) const {
    const uint64_t own = rank() < chunks ? size_of(rank()) : 0;
    memory_[rank()] = wide ? scan(own).up_to_own : scan(static_cast<uint32_t>(own)).up_to_own;
    sync();
    return memory_.get();
  }

  template <class T>
  struct Scan {
    T up_to_own;
    T total;
  };

  template <class T>
  __device__ Scan<T> scan(T value) const {
    typename cub::WarpScan<T>::TempStorage unused;
    cub::WarpScan<T>(unused).InclusiveSum(value, value);
    if (size() == kWarp) return {value, __shfl_sync(kWholeWarp, value, kWarp - 1)};
    const T total = of_warp(value);
    return {value + warp_sum(lane_index() < rank() / kWarp ? total : 0), warp_sum(total)};
  }

  // Every thread gets the total.
  __device__ Sums sum(Sums own) const {
    own = {warp_sum(own.sum), warp_sum(own.squares)};
    if (size() == kWarp) return own;
    own = of_warp(own);
    return {warp_sum(own.sum), warp_sum(own.squares)};
  }

  template <class Key>
  __device__ void sort(Key* keys, int count) const {
    sync();
    if (count > min(size(), int{kMostRanked})) return merge_sort(*this, SharedPointer(keys), count);
    const Key own = keys[min(rank(), count - 1)];
    const int place = rank() < count ? place_among(keys, count, own, rank()) : 0;
    sync();
    if (rank() < count) keys[place] = own;
    sync();
  }

  // Where the key at `index` belongs.
  template <class Key>
  __device__ static int place_among(const Key* keys, int count, Key key, int index) {
    int place = 0;
#pragma unroll 2
    for (int i = 0; i < count; ++i) place += i < index ? keys[i] <= key : keys[i] < key;
    return place;
  }

 private:
  // So few keys are sorted sooner by counting the smaller ones.
  static constexpr int kMostRanked = 128;

  // Lane i gets what the last lane of warp i has, if there is one.
  template <class T>
  __device__ T of_warp(T value) const {
    T* all = reinterpret_cast<T*>(memory_.get() + size());
    if (lane_index() == kWarp - 1) all[rank() / kWarp] = value;
    sync();
    value = lane_index() < size() / kWarp ? all[lane_index()] : T{};
    sync();
    return value;
  }

  // Bitonic. Every exchange puts the smaller key first, so the keys beyond `count` need not exist.
  template <class Key>
  __device__ __noinline__ static void merge_sort(WarpGroup self, SharedPointer<Key> keys,
                                                 int count) {
    const int pairs = 1 << bit_width(count - 1) >> 1;
#pragma unroll 1
    for (int run = 1; run < count; run *= 2) {
#pragma unroll 1
      for (int distance = run; distance > 0; distance /= 2) {
#pragma unroll 1
        for (int pair = self.rank(); pair < pairs; pair += self.size()) {
          const int first = 2 * pair - (pair & (distance - 1));
          const int second = first ^ (distance == run ? 2 * run - 1 : distance);
          if (second >= count) continue;
          const Key a = keys[first];
          const Key b = keys[second];
          if (b < a) keys[first] = b, keys[second] = a;
        }
        // While a warp's pairs lie among its own 64 keys, the other warps need not wait for it.
        const bool is_local = distance > 1 ? distance <= kWarp : run < kWarp && 2 * run < count;
        is_local ? __syncwarp() : self.sync();
      }
    }
  }

  int size_;
  SharedPointer<uint64_t> memory_;
};

}  // namespace gpuops::cuda
