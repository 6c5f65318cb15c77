#pragma once

#include <cstdint>
#include <cub/warp/warp_scan.cuh>

#include "numeric/ranks.h"
#include "runtime/cuda/launch.cuh"
#include "solver/moments.h"

namespace gpuops::cuda {

// A Solver's team on a GPU. Sums are taken in a fixed order.
class BlockTeam {
 public:
  static constexpr int kSmallest = 128, kLargest = 512;

  static int memory_bytes(int size) {
    return size * sizeof(uint64_t) + size / kWarp * sizeof(Sums);
  }

  __device__ explicit BlockTeam(uint64_t* memory) : memory_(memory) {}

  __device__ static int size() { return blockDim.x; }
  __device__ static int rank() { return threadIdx.x; }
  __device__ static void sync() { __syncthreads(); }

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
    memory_[rank()] = wide ? sum_up_to(own) : sum_up_to(static_cast<uint32_t>(own));
    sync();
    return memory_.get();
  }

  // Every thread gets the total.
  __device__ Sums sum(Sums own) const {
    own = of_warp(Sums{warp_sum(own.sum), warp_sum(own.squares)});
    return {warp_sum(own.sum), warp_sum(own.squares)};
  }

  template <class Key>
  __device__ void sort(Key* keys, int count) const {
    sync();
    if (count > kMostRanked) return bitonic_sort(SharedPointer(keys), count);
    const Key own = keys[min(rank(), count - 1)];
    const int place = rank() < count ? place_among(keys, count, own, rank()) : 0;
    sync();
    if (rank() < count) keys[place] = own;
    sync();
  }

 private:
  // So few keys are sorted sooner by counting the smaller ones.
  static constexpr int kMostRanked = kSmallest;

  // Where the key at `index` belongs.
  template <class Key>
  __device__ static int place_among(const Key* keys, int count, Key key, int index) {
    int place = 0;
#pragma unroll 2
    for (int i = 0; i < count; ++i) place += i < index ? keys[i] <= key : keys[i] < key;
    return place;
  }

  template <class T>
  __device__ T sum_up_to(T value) const {
    typename cub::WarpScan<T>::TempStorage unused;
    cub::WarpScan<T>(unused).InclusiveSum(value, value);
    const T total = of_warp(value);
    return value + warp_sum(lane_index() < rank() / kWarp ? total : 0);
  }

  // Lane i gets what the last lane of warp i has, if there is one.
  template <class T>
  __device__ T of_warp(T value) const {
    T* all = reinterpret_cast<T*>(memory_.get() + size());
    if (lane_index() == kWarp - 1) all[rank() / kWarp] = value;
    sync();
    value = lane_index() < blockDim.x / kWarp ? all[lane_index()] : T{};
    sync();
    return value;
  }

  // Every exchange puts the smaller key first, so the keys beyond `count` need not exist.
  template <class Key>
  __device__ __noinline__ static void bitonic_sort(SharedPointer<Key> keys, int count) {
    const int pairs = 1 << bit_width(count - 1) >> 1;
#pragma unroll 1
    for (int run = 1; run < count; run *= 2) {
#pragma unroll 1
      for (int distance = run; distance > 0; distance /= 2) {
#pragma unroll 1
        for (int pair = rank(); pair < pairs; pair += size()) {
          const int first = 2 * pair - (pair & (distance - 1));
          const int second = first ^ (distance == run ? 2 * run - 1 : distance);
          if (second >= count) continue;
          const Key a = keys[first];
          const Key b = keys[second];
          if (b < a) keys[first] = b, keys[second] = a;
        }
        // While a warp's pairs lie among its own 64 keys, the other warps need not wait for it.
        const bool is_local = distance > 1 ? distance <= kWarp : run < kWarp && 2 * run < count;
        is_local ? __syncwarp() : sync();
      }
    }
  }

  SharedPointer<uint64_t> memory_;
};

}  // namespace gpuops::cuda
