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
  static constexpr int kCapacity = 608;

  int first_leaf;
  int count;
  Divisor chunks;
  Leaf leaves[kCapacity];
};

// This thread's share of the outliers in a chunk.
template <class Bits>
__device__ int count_chunk(const TreeQuery& query, const Row& row, int index, int64_t batch_index) {
  const Bits* elements = row.elements<Bits>();
  const auto length = static_cast<int>(row.length);
  const int misalignment = -reinterpret_cast<uintptr_t>(elements) % kPackBytes / sizeof(Bits);
  const int head = min(misalignment, length);
  const int packs = (length - head) / kLanes<Bits>;
  const Interval<Bits> inside = query.interval<Bits>(row.type, index, batch_index);
  const OutsideTest<Bits> outside(row.type, query.flag_nan);
  const auto bounds = PackBounds<Bits>::filled(Bounds<Bits>::of(outside.format, inside));

  int hits = 0;
  if (row.where != nullptr) {
#pragma unroll 2
    for (int i = threadIdx.x; i < length; i += kThreads) {
      hits += outside(elements[i], inside.low, inside.high) & row.where[i];
    }
    return hits;
  }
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
      if (first + i * kThreads < packs) hits += __popc(test_pack(outside, loaded[i], bounds).bits);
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
  const int in_table = leaf_of_chunk(table.leaves, table.count, chunk);
  const int index = table.first_leaf + in_table;
  const Row row = query.chunk(table.leaves[in_table], index, batch_index, chunk);
  const int own = with_width(row.type, [&]<class Bits>(Bits) {
    return count_chunk<Bits>(query, row, index, batch_index);
  });

  const int warp_hits = warp_sum(own);
  if (lane_index() == 0) of_warp[threadIdx.x / kWarp] = warp_hits;
  __syncthreads();
  if (threadIdx.x != 0) return;
  int hits = 0;
  for (const int part : of_warp) hits += part;
  if (hits != 0) query.counts.add(batch_index * query.leaves.count + index, hits);
}

}  // namespace
}  // namespace cuda

void TreeCount::run(CudaStream stream) const {
  const Leaves& leaves = query.leaves;
  cuda::clear(query.counts.data, query.counts.bytes(batch_size * leaves.count), stream);
  cuda::LeafTable table{};
  for (int first = 0; first < leaves.count; first += table.count) {
    table.first_leaf = first;
    table.count = std::min(leaves.count - first, cuda::LeafTable::kCapacity);
    std::copy_n(leaves.table + first, table.count, table.leaves);
    const int next = first + table.count;
    const int64_t end = next < leaves.count ? leaves.table[next].first_chunk : leaves.chunks;
    const int64_t chunks = end - leaves.table[first].first_chunk;
    table.chunks = Divisor(chunks);
    cuda::launch(cuda::count_leaves, {batch_size * chunks, cuda::kThreads}, stream, query, table);
  }
}

}  // namespace gpuops
