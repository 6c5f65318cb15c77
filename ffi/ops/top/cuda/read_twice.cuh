// For the masks of many interleaved slices, with a small k. A thread reads its slice once to keep
// the best scores in its registers, and again to mark what reaches the k-th of those.
#pragma once

#include <algorithm>
#include <cstdint>

#include "collective/cuda/sort_registers.cuh"
#include "ops/top/cuda/scores.cuh"
#include "ops/top/top_k.h"

namespace gpuops::cuda {

inline constexpr int kTwiceThreads = 128;

// The highest kMost scores so far, the lowest first.
template <int kMost>
struct BestScores {
  uint32_t scores[kMost] = {};

  __device__ void add(KeyBatch<uint32_t> batch) {
    constexpr int kRun = std::min(kMost, +batch.kLanes);
#pragma unroll
    for (int first = 0; first < batch.kLanes; first += kRun) {
      uint32_t* run = batch.keys + first;
      sort_registers<kRun>(run);
#pragma unroll
      for (int i = 0; i < kRun; ++i) scores[i] = max(scores[i], run[kRun - 1 - i]);
      sort_bitonic(scores);
    }
  }

  // For a k of 0, one that nothing beats.
  __device__ uint32_t kth(int k) const {
    uint32_t score = UINT32_MAX;
#pragma unroll
    for (int i = kMost - 1; i >= 0; --i) score = kMost - i <= k ? min(score, scores[i]) : score;
    return score;
  }
};

template <int kMost>
__global__ void __launch_bounds__(kTwiceThreads) mark_read_twice(const __grid_constant__ TopK op) {
  using Batch = KeyBatch<uint32_t>;
  const int64_t slice = int64_t{blockIdx.x} * kTwiceThreads + threadIdx.x;
  if (slice >= op.rows.count) return;
  const Row row = op.rows[slice];
  const auto each_lane = [&](auto* next, int first, auto visit) {
    const int64_t step = opaque(row.step);
    next += first * step;
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane, next += step) visit(lane, next);
  };
  // The last batch repeats some elements, so that no load or store needs a test.
  const auto each_batch = [&](auto body) {
    const auto length = static_cast<int>(row.length);
#pragma unroll 1
    for (int next = 0; next < length; next += Batch::kLanes) {
      const int first = min(next, length - Batch::kLanes);
      Batch batch{{}, Batch::kAll << (next - first) & Batch::kAll};
      with_width_for<uint32_t>(row.type, [&]<class Bits>(Bits) {
        each_lane(row.elements<Bits>(), first,
                  [&](int lane, const Bits* own) { batch.keys[lane] = __ldg(own); });
      });
      turn_to_scores<false>(op.ranking, row, batch);
      body(batch, first);
    }
  };

  BestScores<kMost> best;
  each_batch([&](const Batch& batch, int) { best.add(batch); });
  auto quota = static_cast<int>(min(op.k_of(slice), op.k));
  const uint32_t kth = best.kth(quota);
#pragma unroll
  for (const uint32_t score : best.scores) quota -= score > kth;

  uint32_t lanes = 0;
  each_batch([&](const Batch& batch, int first) {
    const uint32_t above = batch.lanes_above(kth);
    const uint32_t tied = first_lanes(batch.present & ~(above | batch.lanes_below(kth)), quota);
    quota -= __popc(tied);
    lanes = lanes >> __popc(batch.present) | above | tied;
    each_lane(row.mask, first, [&](int lane, uint8_t* flag) {
      *flag = flags_of_bits(lanes >> (lane - lane % kQuad) & 15) >> 8 * (lane % kQuad);
    });
  });
}

// Returns whether the call suits it.
template <int kMost = 4>
bool launch_reading_twice(const TopK& op, CudaStream stream) {
  if constexpr (kMost > 64) {
    return false;
  } else {
    if (op.k > kMost) return launch_reading_twice<2 * kMost>(op, stream);
    const SliceRows& rows = op.rows;
    // So many slices fill a GPU, and so many neighbours the sectors that they read.
    const bool are_many = rows.count >= 1 << 15 && rows.x.element.step() >= 8;
    // Levels pay only if they leave little to be read again.
    const bool reads_less = op.levels > 0 && 8 * op.k << op.group_bits <= rows.length;
    if (!op.is_mask() || op.k == 0 || rows.x.type.bytes == 8 || !rows.x.element.is_linear() ||
        rows.length < KeyBatch<uint32_t>::kLanes || !are_many || reads_less)
      return false;
    launch(mark_read_twice<kMost>, {ceil_div<int64_t>(rows.count, kTwiceThreads), kTwiceThreads},
           stream, op);
    return true;
  }
}

}  // namespace gpuops::cuda
