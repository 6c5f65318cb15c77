#pragma once

#include <cstdint>
#include <cuda/atomic>

#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops::cuda {

// A running sum over consecutive blocks within one launch (Merrill and Garland's decoupled
// look-back). Each block publishes its own count at once and its running sum when it knows it.
// Blocks start in the order of their indices, so those that one waits for are already running.
//
// All of a block's threads look back at once. At memory speed, more blocks finish during one round
// trip than a single warp could cover.
class LookBack {
 public:
  // Starts as 0. A tag and a number share the word, so no fence is needed.
  using Word = uint64_t;

  // `words` has one for each block of the sequence, and this block is number `place`.
  __device__ LookBack(Word* words, int place) : words_(words), place_(place) {}

  // The sum of the earlier blocks' counts. The whole block must call this.
  __device__ int64_t sum_before(uint32_t count) const {
    if (threadIdx.x == 0) publish(kOwnCount | count);
    int64_t sum = 0;
    for (int nearest = place_ - 1; !add_window(nearest, sum); nearest -= kThreads) __syncthreads();
    if (threadIdx.x == 0) publish(kRunningSum | (sum + count));
    return sum;
  }

 private:
  static constexpr Word kOwnCount = Word{1} << 62;
  static constexpr Word kRunningSum = Word{1} << 63;
  static constexpr Word kNumber = kOwnCount - 1;
  static constexpr unsigned kPauseNanoseconds = 200;

  using Atomic = ::cuda::atomic_ref<Word, ::cuda::thread_scope_device>;

  __device__ void publish(Word word) const {
    Atomic(words_[place_]).store(word, ::cuda::memory_order_relaxed);
  }
  __device__ Word read(int place) const {
    return Atomic(words_[place]).load(::cuda::memory_order_relaxed);
  }

  // Adds the counts back to the nearest running sum, and returns whether there was one.
  __device__ bool add_window(int nearest, int64_t& sum) const {
    __shared__ Word of_warp[kThreads / kWarp];
    const int place = nearest - static_cast<int>(threadIdx.x);
    Word word = kRunningSum;
    if (place >= 0) word = read(place);
    while (word == 0) {
      __nanosleep(kPauseNanoseconds);
      word = read(place);
    }
    const int stop = __ffs(__ballot_sync(kWholeWarp, word >= kRunningSum)) - 1;
    const bool is_nearer = stop < 0 || lane_index() < stop;
    const uint32_t counts = warp_sum(is_nearer ? static_cast<uint32_t>(word) : 0);
    if (lane_index() == max(stop, 0)) of_warp[threadIdx.x / kWarp] = counts + (stop < 0 ? 0 : word);
    __syncthreads();
#pragma unroll 1
    for (const Word part : of_warp) {
      sum += part & kNumber;
      if (part >= kRunningSum) return true;
    }
    return false;
  }

  Word* words_;
  int place_;
};

}  // namespace gpuops::cuda
