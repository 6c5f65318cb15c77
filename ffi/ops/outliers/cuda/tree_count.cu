// The leaves' pointers travel in the kernel's parameters, so nothing is copied to the device first.
#include <algorithm>

#include "ops/outliers/cuda/pack_test.cuh"
#include "ops/outliers/tree_count.h"
#include "runtime/cuda/launch.cuh"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

struct LeafTable {
  // Parameters may take 32,764 bytes.
  static constexpr int64_t kCapacity = 896;

  int64_t first_leaf;
  int64_t count;
  Divisor chunks;
  Leaf leaves[kCapacity];
};

// This thread's share of the outliers in a chunk.
template <class Bits>
__device__ int count_chunk(const TreeQuery& query, const Leaf& leaf, int64_t batch_index,
                           int64_t chunk) {
  const Bits* elements;
  const int length = query.locate(leaf, batch_index, chunk, elements);
  const int misalignment = -reinterpret_cast<uintptr_t>(elements) % kPackBytes / sizeof(Bits);
  const int head = min(misalignment, length);
  const int packs = (length - head) / kLanes<Bits>;
  const Interval<Bits> inside = query.interval<Bits>(leaf, batch_index);
  const OutsideTest<Bits> outside(leaf.type, query.flag_nan);

  int hits = 0;
#pragma unroll 1
  for (int first = threadIdx.x; first < packs; first += kPacks * kThreads) {
    Pack<Bits> loaded[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int pack = min(first + i * kThreads, packs - 1);
      loaded[i] = Pack<Bits>::load(elements + head + pack * kLanes<Bits>);
    }
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int own = test_pack(outside, loaded[i], PackBounds<Bits>::filled(inside)).count();
      if (first + i * kThreads < packs) hits += own;
    }
  }
  const int ragged = threadIdx.x + (threadIdx.x < head ? 0 : packs * kLanes<Bits>);
  return hits + (ragged < length && outside(elements[ragged], inside.low, inside.high));
}

__global__ void __launch_bounds__(kThreads)
    count_leaves(const __grid_constant__ TreeQuery query, const __grid_constant__ LeafTable table) {
  __shared__ int of_warp[kThreads / kWarp];
  const int64_t batch_index = table.chunks.quotient(blockIdx.x);
  const int64_t chunk = table.leaves[0].first_chunk + table.chunks.remainder(blockIdx.x);
  const int64_t index = leaf_of_chunk(table.leaves, table.count, chunk);
  const Leaf& leaf = table.leaves[index];
  const int own = with_width(leaf.type, [&]<class Bits>(Bits) {
    return count_chunk<Bits>(query, leaf, batch_index, chunk);
  });

  const int warp_hits = warp_sum(own);
  if (lane_index() == 0) of_warp[threadIdx.x / kWarp] = warp_hits;
  __syncthreads();
  if (threadIdx.x != 0) return;
  int hits = 0;
  for (const int part : of_warp) hits += part;
  if (hits != 0) query.counts.add(batch_index * query.leaf_count + table.first_leaf + index, hits);
}

}  // namespace
}  // namespace cuda

void TreeCount::run(CudaStream stream) const {
  cuda::clear(query.counts.data, query.counts.bytes(batch_size * query.leaf_count), stream);
  cuda::LeafTable table{};
  for (int64_t first = 0; first < query.leaf_count; first += table.count) {
    table.first_leaf = first;
    table.count = std::min(query.leaf_count - first, cuda::LeafTable::kCapacity);
    std::copy_n(&leaves[first], table.count, table.leaves);
    const int64_t next = first + table.count;
    const int64_t end = next < query.leaf_count ? leaves[next].first_chunk : chunk_count;
    const int64_t chunks = end - leaves[first].first_chunk;
    table.chunks = Divisor(chunks);
    cuda::launch(cuda::count_leaves, {batch_size * chunks, cuda::kThreads}, stream, query, table);
  }
}

}  // namespace gpuops
