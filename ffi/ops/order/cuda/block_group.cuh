#pragma once

#include <cstddef>
#include <cstdint>
#include <cuda/atomic>

#include "ops/order/cuda/batch_pass.cuh"

namespace gpuops::cuda {

// Where the blocks of a group pool one pass's findings, in device memory. It starts as zeros.
class GlobalScratch {
 public:
  static constexpr int kWords = 32;

  __device__ GlobalScratch(std::byte* start, bool wide) : start_(start), wide_(wide) {}

  static int64_t bytes(int bins, bool wide) {
    return kWords * sizeof(Word) + bins * (wide ? 8 : 4);
  }

  __device__ Word* word(int index) const { return reinterpret_cast<Word*>(start_) + index; }
  __device__ Word read(int index) const { return __ldcg(word(index)); }

  __device__ void add_to_bin(int bin, uint32_t count) const {
    wide_ ? (void)atomicAdd(word(kWords + bin), count)
          : (void)atomicAdd(narrow_bins() + bin, count);
  }
  __device__ uint64_t bin(int bin) const {
    return wide_ ? read(kWords + bin) : __ldcg(narrow_bins() + bin);
  }

  // A pass that has no bins may use their memory for each block's moments.
  __device__ double* moments(int block) const {
    return reinterpret_cast<double*>(word(kWords + block * Moments::kWords));
  }

 private:
  __device__ uint32_t* narrow_bins() const { return reinterpret_cast<uint32_t*>(word(kWords)); }

  std::byte* start_;
  bool wide_;
};

// The blocks that share one slice. They wait for each other, so the launch must be cooperative.
//
// Three scratch buffers take turns: while some blocks still read the last one and others write the
// present one, the next is cleared. A block's threads share one BlockGroup.
class BlockGroup {
 public:
  static constexpr int kScratches = 3;
  // The count of arrivals has a cache line to itself.
  static constexpr int64_t kHeaderBytes = 128;

  struct Plan {
    int blocks = 1;
    bool wide = false;
    int64_t scratch_bytes = 0;
    std::byte* memory = nullptr;

    __host__ __device__ int64_t bytes_per_group() const {
      return kHeaderBytes + kScratches * scratch_bytes;
    }
  };

  __device__ explicit BlockGroup(const Plan& plan) : plan_(plan), rank_(blockIdx.x % plan.blocks) {
    plan_.memory += blockIdx.x / plan.blocks * plan.bytes_per_group();
  }

  __device__ int count() const { return plan_.blocks; }
  __device__ int rank() const { return rank_; }

  // The scratch to write before the next sync, and to read after it.
  __device__ GlobalScratch scratch() const { return {scratch_start(syncs_), plan_.wide}; }

  // Waits for all the blocks. All their threads must call this.
  __device__ __noinline__ void sync() {
    auto* next = reinterpret_cast<uint4*>(scratch_start(syncs_ + 1));
    const int threads = blockDim.x * count();
#pragma unroll 1
    for (int i = rank_ * blockDim.x + threadIdx.x; i < plan_.scratch_bytes / 16; i += threads) {
      next[i] = {};
    }
    __syncthreads();
    if (threadIdx.x == 0) {
      const ::cuda::atomic_ref<Word, ::cuda::thread_scope_device> arrivals(
          *reinterpret_cast<Word*>(plan_.memory));
      const Word all = ++syncs_ * count();
      __threadfence();
      arrivals.fetch_add(1, ::cuda::memory_order_relaxed);
      while (arrivals.load(::cuda::memory_order_relaxed) < all) __nanosleep(20);
      __threadfence();
    }
    __syncthreads();
  }

 private:
  __device__ std::byte* scratch_start(Word epoch) const {
    return plan_.memory + kHeaderBytes + epoch % kScratches * plan_.scratch_bytes;
  }

  Plan plan_;
  int rank_ = 0;
  Word syncs_ = 0;
};

}  // namespace gpuops::cuda
