// Each block takes one chunk.
#include <cub/block/block_reduce.cuh>
#include <cub/block/block_scan.cuh>

#include "ops/top/cuda/scores.cuh"
#include "ops/top/threshold.h"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

// How a thread's elements compare with the threshold.
template <class Key>
struct Comparison {
  KeyBatch<Key> scores;
  uint32_t above;
  uint32_t tied;

  __device__ Comparison(const Chunks& chunks, const RowBatch<Key>& quads, Key threshold)
      : scores(quads.template bits<true>()) {
    turn_to_scores<true>(chunks.ranking, quads.row(), scores);
    above = scores.lanes_above(threshold);
    tied = scores.present & ~(above | scores.lanes_below(threshold));
  }
};

template <class Key>
constexpr int kTile = kThreads * KeyBatch<Key>::kLanes;

template <class Key>
__global__ void __launch_bounds__(kThreads, 4)
    tally(const __grid_constant__ Chunks chunks, Tally::Items items, Divisor per_slice) {
  const int64_t slice = per_slice.quotient(blockIdx.x);
  const auto [row, start] = items.at(chunks, slice, per_slice.remainder(blockIdx.x));
  const Key threshold = chunks.threshold<Key>(slice);
  uint32_t counts = 0;
#pragma unroll 1
  for (int64_t first = start + kQuad * threadIdx.x; first < row.length; first += kTile<Key>) {
    const RowBatch<Key> quads(row, first, kQuad * kThreads);
    const Comparison<Key> own(chunks, quads, threshold);
    counts += Chosen::counts(own.above, own.tied);
    if (row.mask != nullptr) quads.write_mask(own.above);
  }
  counts = cub::BlockReduce<uint32_t, kThreads>().Sum(counts);
  if (threadIdx.x != 0) return;
  items.counts.store(2 * int64_t{blockIdx.x}, counts >> 16);
  items.counts.store(2 * int64_t{blockIdx.x} + 1, counts & 0xffff);
}

template <class Key>
__global__ void __launch_bounds__(kThreads, 4)
    take(const __grid_constant__ Chunks chunks, Take::Plan plan, Divisor per_slice) {
  using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ Scan::TempStorage storage;
  const int64_t slice = per_slice.quotient(blockIdx.x);
  const int64_t chunk = per_slice.remainder(blockIdx.x);
  const Interval<int64_t> places = plan.places(chunks, slice, chunk);
  if (places.low == places.high) return;
  const auto [row, start] = chunks.at(slice, chunk);
  const Key threshold = chunks.threshold<Key>(slice);
  const auto quota = static_cast<int>(plan.quotas.load(blockIdx.x));
  uint32_t counts = 0;
#pragma unroll 1
  for (int64_t tile = start; tile < min(row.length, start + Chunks::kLength); tile += kTile<Key>) {
    const int64_t first = tile + KeyBatch<Key>::kLanes * threadIdx.x;
    const RowBatch<Key> quads(row, first, kQuad);
    const Comparison<Key> own(chunks, quads, threshold);
    uint32_t before;
    uint32_t of_tile;
    Scan(storage).ExclusiveSum(Chosen::counts(own.above, own.tied), before, of_tile);
    const Chosen chosen(own.above, own.tied, counts + before, quota);
    counts += of_tile;
    if (!plan.lists()) {
      if (chosen.lanes != own.above) quads.write_mask(chosen.lanes);
    } else {
      // Registers cannot be indexed, and a loop over few lanes is quicker than one over all.
#pragma unroll 1
      for (uint32_t lanes = chosen.lanes, place = chosen.before; lanes != 0; lanes &= lanes - 1) {
        const int lane = __ffs(lanes) - 1;
        Key score = 0;
#pragma unroll
        for (int i = 0; i < KeyBatch<Key>::kLanes; ++i)
          score |= own.scores.keys[i] & -Key{i == lane};
        plan.list(row, slice, places.low + place++, first + lane, score);
      }
    }
    __syncthreads();
  }
}

}  // namespace
}  // namespace cuda

Chunks ChunkedOp::on_device(CudaStream stream) const {
  Chunks chunks = chunks_;
  Workspace workspace = workspace_;
  if (list_) chunks.leaves = list_->on_device(workspace, stream);
  return chunks;
}

void Tally::run(CudaStream stream) const {
  const Chunks chunks = on_device(stream);
  with_key_type(chunks.ranking.common, [&]<class Key>(Key) {
    cuda::launch(cuda::tally<Key>, {chunks.slices * items.per_slice, cuda::kThreads}, stream,
                 chunks, items, Divisor(items.per_slice));
  });
}

void Take::run(CudaStream stream) const {
  const Chunks chunks = on_device(stream);
  with_key_type(chunks.ranking.common, [&]<class Key>(Key) {
    cuda::launch(cuda::take<Key>, {chunks.slices * chunks.per_slice, cuda::kThreads}, stream,
                 chunks, plan, Divisor(chunks.per_slice));
  });
}

}  // namespace gpuops
