// For slices that fit in one thread's batch, which then holds as many of them as it can. An
// element's place is the number that beat it.
#pragma once

#include <cstdint>

#include "ops/top/cuda/scores.cuh"
#include "ops/top/top_k.h"
#include "runtime/cuda/tuning.cuh"
#include "slices/cuda/tiny_slices.cuh"

namespace gpuops::cuda {

// Returns four bits for each lane. A slice has kMost lanes.
template <int kMost, class Key>
__device__ uint64_t places_in_slices(const KeyBatch<Key>& batch, int length) {
  uint32_t halves[2] = {};
  const auto add = [&](int lane, int amount) { halves[lane / 8] += amount * (1u << lane % 8 * 4); };
#pragma unroll
  for (int lane = 0; lane < batch.kLanes; ++lane) add(lane, lane % kMost);
#pragma unroll
  for (int later = 1; later < kMost; ++later) {
    if (later >= length) break;
#pragma unroll
    for (int lane = 0; lane < batch.kLanes; ++lane) {
      const int rival = lane - lane % kMost + later;
      if (lane < rival && batch.keys[rival] > batch.keys[lane]) add(lane, 1), add(rival, -1);
    }
  }
  return uint64_t{halves[1]} << 32 | halves[0];
}

template <class Key, int kMost>
__global__ void __launch_bounds__(kThreads, 4) choose_by_counting(const __grid_constant__ TopK op) {
  constexpr int kSlices = KeyBatch<Key>::kLanes / kMost;
  const int64_t first = int64_t{blockIdx.x} * kSlices * kThreads + threadIdx.x;
  const int length = min(static_cast<int>(op.rows.length), kMost);
  KeyBatch<Key> batch =
      load_tiny_slices<kMost, Key>(op.rows.x, op.rows.count, length, first, kThreads, 0);
  turn_to_scores<false>(op.ranking, {}, batch);
  uint64_t places = places_in_slices<kMost>(batch, length);

#pragma unroll 1
  for (int own = 0; own < kSlices; ++own, places >>= 4 * kMost % 64) {
    const int64_t slice = first + own * kThreads;
    if (slice >= op.rows.count) return;
    Row row = op.rows[slice];
    row.length = length, row.element = nullptr;
    const auto k = static_cast<uint32_t>(op.k_of(slice));
    const auto place_of = [&](int i) { return static_cast<uint32_t>(places >> 4 * i) & 15; };
    if (op.is_mask()) {
      uint32_t lanes = 0;
#pragma unroll
      for (int i = 0; i < kMost; ++i) lanes |= uint32_t{place_of(i) < k} << i;
      if (kMost >= kQuad && row.step == 1 && length % kQuad == 0) {
        RowBatch<Key>(row, 0, kQuad).write_mask(lanes);
        continue;
      }
#pragma unroll
      for (int i = 0; i < kMost; ++i, row.mask += row.step) {
        if (i < length) *row.mask = lanes >> i & 1;
      }
      continue;
    }
    // Place by place, so that neighbouring threads write neighbouring results.
    uint64_t order = 0;
#pragma unroll
    for (int i = 1; i < kMost; ++i) order |= uint64_t(i) << 4 * place_of(i);
    const int64_t start = op.list_start(slice);
#pragma unroll 1
    for (int place = 0; place < k; ++place, order >>= 4)
      op.list<Key>(row, start, place, order & 15);
  }
}

// Returns whether the slices suit it.
template <class Key, int kMost = 2>
bool launch_counting(const TopK& op, CudaStream stream) {
  if constexpr (kMost > KeyBatch<Key>::kLanes) {
    return false;
  } else {
    if (op.rows.length > kMost || !op.rows.x.element.is_linear())
      return launch_counting<Key, 2 * kMost>(op, stream);
    const int64_t slices = KeyBatch<Key>::kLanes / kMost * kThreads;
    launch(choose_by_counting<Key, kMost>, {ceil_div(op.rows.count, slices), kThreads}, stream, op);
    return true;
  }
}

}  // namespace gpuops::cuda
