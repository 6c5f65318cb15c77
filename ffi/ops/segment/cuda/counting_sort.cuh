// Sorts the rows' numbers by id. The order within a segment is arbitrary, which no reducer minds,
// and so one pass will do.
#pragma once

#include <cstdint>
#include <cub/device/device_scan.cuh>

#include "ops/segment/segment.h"
#include "runtime/cuda/answer_each.cuh"

namespace gpuops::segment {

// The rows that are dropped come last, with the id `rows.segments`.
struct SortedRows {
  Rows rows;
  uint32_t* ids;
  uint32_t* order;
  uint32_t* starts;
};

inline constexpr int kRankingThreads = 512;
inline constexpr int kRankedByBlock = 2048;

// Counts each segment's rows, and gives them their ranks in it. A block first does so in a hash
// table, so that a crowded segment is no hindrance.
static __global__ void __launch_bounds__(kRankingThreads)
    rank_rows(const __grid_constant__ Rows rows, uint32_t* counts, uint32_t* ranks) {
  constexpr int kEach = kRankedByBlock / kRankingThreads;
  constexpr uint32_t kSlots = 2 * kRankedByBlock, kFree = UINT32_MAX;
  __shared__ uint32_t owners[kSlots], sizes[kSlots];
  for (uint32_t slot = threadIdx.x; slot < kSlots; slot += kRankingThreads)
    owners[slot] = kFree, sizes[slot] = 0;
  const int64_t first = int64_t{blockIdx.x} * kRankedByBlock + threadIdx.x;
  const auto each = [&](auto body) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      if (first + i * kRankingThreads < rows.count) body(i, first + i * kRankingThreads);
    }
  };
  uint32_t ids[kEach], slots[kEach], own[kEach], before[kEach];
  each([&](int i, int64_t row) { ids[i] = min(rows.id(row), rows.segments); });
  __syncthreads();
  each([&](int i, int64_t) {
    for (slots[i] = __umulhi(ids[i] * 0x9e3779b9, kSlots);; slots[i] = (slots[i] + 1) % kSlots) {
      const uint32_t owner = atomicCAS(owners + slots[i], kFree, ids[i]);
      if (owner == kFree || owner == ids[i]) break;
    }
    own[i] = atomicAdd(sizes + slots[i], 1);
  });
  __syncthreads();
  each([&](int i, int64_t) {
    before[i] = own[i] == 0 ? atomicAdd(counts + ids[i], sizes[slots[i]]) : 0;
  });
  each([&](int i, int64_t) {
    if (own[i] == 0) sizes[slots[i]] = before[i];
  });
  __syncthreads();
  each([&](int i, int64_t row) { ranks[row] = sizes[slots[i]] + own[i]; });
}

struct PlaceRows {
  SortedRows sorted;
  const uint32_t* ranks;

  __device__ void answer(int64_t row) const {
    const uint32_t id = min(sorted.rows.id(row), sorted.rows.segments);
    const uint32_t position = sorted.starts[id] + ranks[row];
    sorted.ids[position] = id;
    sorted.order[position] = static_cast<uint32_t>(row);
  }
};

static SortedRows sort_rows(const Rows& rows, Workspace& workspace, CudaStream stream) {
  const auto list = [&] { return workspace.take<uint32_t>(rows.count); };
  const int64_t starts = rows.segments + int64_t{1};
  const SortedRows sorted{rows, list(), list(), workspace.take<uint32_t>(starts)};
  uint32_t* ranks = list();
  cuda::clear(sorted.starts, starts * sizeof(uint32_t), stream);
  cuda::launch(rank_rows, {ceil_div<int64_t>(rows.count, kRankedByBlock), kRankingThreads}, stream,
               rows, sorted.starts, ranks);
  size_t bytes = 0;
  const auto scan_in = [&](void* scratch) {
    cuda::check(cub::DeviceScan::ExclusiveSum(scratch, bytes, sorted.starts,
                                              static_cast<uint32_t>(starts), stream));
  };
  scan_in(nullptr);
  scan_in(workspace.take<std::byte>(static_cast<int64_t>(bytes)));
  cuda::answer_each(PlaceRows{sorted, ranks}, rows.count, stream);
  return sorted;
}

}  // namespace gpuops::segment
