// Each block counts a part of one slice in shared memory, and then adds its counts to the result.
#include <algorithm>

#include "ops/histogram/histogram.h"
#include "ops/order/cuda/reader.cuh"
#include "runtime/cuda/device.h"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kLargestBlock = 1024;
// Fewer elements than this do not repay a block.
constexpr int64_t kLeastPerBlock = 16384;

// Each slice has `parts` blocks. Several may not set its Binning, since any may change its way.
template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    make_bins(const __grid_constant__ BinMaker maker, BinTables<Key> tables, int parts,
              int edges) {
  const int64_t slice = blockIdx.x / parts;
  if (parts == 1 && threadIdx.x == 0) tables.binnings[slice] = maker.binning<Key>(slice);
  __syncthreads();
  const Guess<Key> guess = tables.binnings[slice].guess;
  bool is_guessed = true;
#pragma unroll 1
  for (int64_t edge = blockIdx.x % parts * blockDim.x + threadIdx.x; edge < edges;
       edge += parts * blockDim.x) {
    is_guessed &= maker.add_edge(slice, static_cast<int>(edge), guess, tables.starts(slice));
  }
  if (!is_guessed) tables.binnings[slice].way = Binning<Key>::Way::kBySearch;
}

// Where shared memory cannot hold all the bins, each of its counters serves the first that asks for
// it. Crowded bins are likely to be first, and the others are counted in device memory.
constexpr int kCachedBins = 4096;

template <class Key, bool kHoldsAllBins>
__global__ void __launch_bounds__(kLargestBlock)
    count_bins(const __grid_constant__ Slices slices, BinTables<Key> tables, IndexArray result,
               int bins, int parts) {
  using Batch = KeyBatch<Key>;
  // As for a StreamingExecutor, each thread's own copy would be spilled.
  __shared__ alignas(16) std::byte room[sizeof(SliceReader<Key>)];
  __shared__ Binning<Key> binning;
  auto& reader = *reinterpret_cast<SliceReader<Key>*>(room);
  const int64_t slice = blockIdx.x / parts;
  const ThreadRank thread{static_cast<int>(blockIdx.x % parts * blockDim.x + threadIdx.x),
                          static_cast<int>(parts * blockDim.x)};
  if (threadIdx.x == 0) {
    reader = {{slices, slice}, thread.stride()};
    binning = tables.binnings[slice];
  }
  const auto each = [](int count, auto body) {
#pragma unroll 4
    for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
  };

  // One more counter takes what does not count, since a branch would cost more.
  const int counters = kHoldsAllBins ? bins : kCachedBins;
  Key* copied = dynamic_shared<Key>();
  auto* counts = reinterpret_cast<uint32_t*>(copied + (kHoldsAllBins ? tables.length : 0));
  auto* owners = reinterpret_cast<int*>(counts + counters + 1);
  each(counters + 1, [&](int i) { counts[i] = 0; });
  if constexpr (kHoldsAllBins) {
    each(tables.length, [&](int i) { copied[i] = tables.starts(slice)[i]; });
  } else {
    each(counters, [&](int i) { owners[i] = -1; });
  }
  __syncthreads();

  reader.for_each_batch(thread.first(), [&](const Batch& batch, int64_t) {
    const Binning<Key> own = binning;
    int found[Batch::kLanes];
    own.find(slices.codec.type(), kHoldsAllBins ? copied : tables.starts(slice), batch.keys, found);
#pragma unroll
    for (int lane = 0; lane < Batch::kLanes; ++lane) {
      const bool is_counted = own.counts(batch.keys[lane]) & batch.has(lane);
      const int bin = found[lane];
      if constexpr (kHoldsAllBins) {
        atomicAdd(counts + (is_counted ? bin : bins), 1);
      } else if (is_counted) {
        const int slot = (bin + bin / kCachedBins) % kCachedBins;
        const int owner = atomicCAS(owners + slot, -1, bin);
        owner < 0 || owner == bin ? void(atomicAdd(counts + slot, 1)) : result.add(slice * bins + bin, 1);
      }
    }
  });
  __syncthreads();
  each(counters, [&](int i) {
    if (counts[i] != 0) result.add(slice * bins + (kHoldsAllBins ? i : owners[i]), counts[i]);
  });
}

int block_for(int64_t threads) {
  return static_cast<int>(std::clamp<int64_t>(round_up<int64_t>(threads, kWarp), kWarp, kLargestBlock));
}

template <class Key>
void launch_histogram(const Histogram& op, CudaStream stream) {
  const Slices& slices = op.slices;
  const int bins = op.maker.bins;
  const BinTables<Key> tables(op);
  clear(op.counts.data, op.counts.bytes(slices.count * bins), stream);
  const auto edges = static_cast<int>(tables.length);
  const int makers = std::min<int>(edges / (2 * kLargestBlock), kManyBlocks);
  const int at_once = makers > 1 ? 0 : edges;
  launch(make_bins<Key>, {slices.count, block_for(at_once)}, stream, op.maker, tables, 1, at_once);
  if (makers > 1) {
    launch(make_bins<Key>, {slices.count * makers, kLargestBlock}, stream, op.maker, tables, makers, edges);
  }

  const size_t all_bins = tables.length * sizeof(Key) + (bins + size_t{1}) * sizeof(uint32_t);
  const bool holds_all = all_bins <= allow_most_shared_memory(count_bins<Key, true>);
  const auto kernel = holds_all ? count_bins<Key, true> : count_bins<Key, false>;
  const size_t bytes = holds_all ? all_bins : (2 * kCachedBins + 1) * sizeof(uint32_t);
  const int threads = block_for(std::max<int64_t>(slices.length, bins) / KeyBatch<Key>::kLanes);
  // Several waves of blocks even out slices that do not divide the GPU.
  const int64_t waves = slices.count == 1 ? 1 : 4;
  const int64_t wanted = ceil_div(waves * resident_blocks(kernel, threads, bytes), slices.count);
  const int64_t parts = std::max(std::min(wanted, ceil_div(slices.length, kLeastPerBlock)),
                                 ceil_div<int64_t>(slices.length, INT32_MAX));
  launch(kernel, {slices.count * parts, threads, bytes}, stream, slices, tables, op.counts, bins,
         static_cast<int>(parts));
}

}  // namespace
}  // namespace cuda

void Histogram::run(CudaStream stream) const {
  if (slices.count == 0 || maker.bins == 0) return;
  with_key_type(maker.type, [&]<class Key>(Key) { cuda::launch_histogram<Key>(*this, stream); });
}

}  // namespace gpuops
