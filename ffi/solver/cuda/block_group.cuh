#pragma once

#include <cooperative_groups.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cuda/atomic>

#include "runtime/workspace.h"
#include "solver/budget.h"
#include "solver/step.h"

namespace gpuops::cuda {

// What 64-bit atomics take.
using Word = unsigned long long;

// Where the blocks of a group pool one pass's findings, in device memory. It starts as zeros.
class GlobalScratch {
 public:
  __device__ GlobalScratch(std::byte* start, bool wide) : start_(start), wide_(wide) {}

  static int64_t bytes(const Budget& budget, int blocks, bool wide) {
    const int extra = std::max<int>(blocks * sizeof(Sums), budget.table * sizeof(uint64_t));
    return round_up(std::max(budget.counts() * (wide ? 8 : 4), kExtraOffset + extra), 128);
  }

  __device__ Counts counts() const { return {start_, wide_}; }
  __device__ uint32_t* words() const { return reinterpret_cast<uint32_t*>(start_); }

  // Returns what the count was before.
  __device__ uint64_t add(int index, uint64_t amount) const {
    if (wide_) return atomicAdd(reinterpret_cast<Word*>(start_) + index, amount);
    return atomicAdd(reinterpret_cast<uint32_t*>(start_) + index, static_cast<uint32_t>(amount));
  }

  // A pass that has no bins uses their memory for each block's sums, or for the gathered keys.
  template <class T>
  __device__ T* extra() const {
    return reinterpret_cast<T*>(start_ + kExtraOffset);
  }

 private:
  static constexpr int kExtraOffset = Step::kFirstSum * sizeof(Word);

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

    // With its memory for so many groups, or else with one block in each.
    Plan within(Workspace& workspace, int64_t groups) const {
      const int64_t units = groups * bytes_per_group() / sizeof(uint4);
      if (blocks == 1 || units > workspace.capacity_for<uint4>()) return {};
      return {blocks, wide, scratch_bytes,
              reinterpret_cast<std::byte*>(workspace.take<uint4>(units))};
    }
  };

  __device__ explicit BlockGroup(const Plan& plan) : plan_(plan), rank_(blockIdx.x % plan.blocks) {
    plan_.memory += blockIdx.x / plan.blocks * plan.bytes_per_group();
  }

  // All threads of the grid must call this first. It is quicker than a launch of its own.
  __device__ void clear_memory() const {
    if (count() == 1) return;
    clear(plan_.memory, kHeaderBytes + plan_.scratch_bytes);
    cooperative_groups::this_grid().sync();
  }

  __device__ int count() const { return plan_.blocks; }
  __device__ int rank() const { return rank_; }

  // The scratch to write before the next sync, and to read after it.
  __device__ GlobalScratch scratch() const { return {scratch_start(syncs_), plan_.wide}; }

  // Waits for all the blocks. All their threads must call this.
  __device__ void sync() {
    clear(scratch_start(syncs_ + 1), plan_.scratch_bytes);
    __syncthreads();
    if (threadIdx.x == 0) {
      const ::cuda::atomic_ref<Word, ::cuda::thread_scope_device> arrivals(
          *reinterpret_cast<Word*>(plan_.memory));
      const Word all = ++syncs_ * count();
      arrivals.fetch_add(1, ::cuda::memory_order_release);
      // Each acquiring load would empty the L1 cache, which another block may be using.
      while (arrivals.load(::cuda::memory_order_relaxed) < all) {
      }
      ::cuda::atomic_thread_fence(::cuda::memory_order_acquire, ::cuda::thread_scope_device);
    }
    __syncthreads();
  }

 private:
  __device__ void clear(std::byte* start, int bytes) const {
    const int threads = blockDim.x * count();
#pragma unroll 1
    for (int i = rank_ * blockDim.x + threadIdx.x; i < bytes / 16; i += threads) {
      reinterpret_cast<uint4*>(start)[i] = {};
    }
  }

  __device__ std::byte* scratch_start(Word epoch) const {
    return plan_.memory + kHeaderBytes + epoch % kScratches * plan_.scratch_bytes;
  }

  Plan plan_;
  int rank_ = 0;
  Word syncs_ = 0;
};

}  // namespace gpuops::cuda
