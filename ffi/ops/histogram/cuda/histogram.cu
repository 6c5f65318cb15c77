// Each block counts a part of one slice in shared memory, and then adds its counts to the result.
#include <algorithm>

#include "ops/histogram/cuda/slice_part.cuh"
#include "ops/histogram/histogram.h"
#include "runtime/cuda/device.h"
#include "runtime/cuda/tuning.cuh"

namespace gpuops {
namespace cuda {
namespace {

// Each window of the bins reads all the data. With more, atomics in device memory are quicker.
constexpr int kMostWindows = 10;

// Clears each edge's count too. With one block for each slice, that sets its Binning first. With
// more, an earlier launch must.
template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    make_bins(const __grid_constant__ BinMaker maker, BinTables<Key> tables, IndexArray counts,
              int parts, int edges) {
  const int64_t slice = blockIdx.x / parts;
  if (parts == 1) {
    const bool too_fine =
        __syncthreads_or(maker.edges.are_too_fine(slice, threadIdx.x, blockDim.x));
    if (threadIdx.x == 0) tables.binnings[slice] = maker.binning<Key>(slice, too_fine);
  }
  __syncthreads();
  const Binning<Key>& binning = tables.binnings[slice];
  bool is_guessed = true;
#pragma unroll 1
  for (int64_t edge = blockIdx.x % parts * blockDim.x + threadIdx.x; edge < edges;
       edge += parts * blockDim.x) {
    is_guessed &= maker.add_edge(slice, static_cast<int>(edge), binning, tables.starts(slice));
    if (edge < maker.bins && counts.data != nullptr) counts.store(slice * maker.bins + edge, 0);
  }
  if (!is_guessed) tables.binnings[slice].way = Binning<Key>::Way::kBySearch;
}

template <class Body>
__device__ void each(int count, Body body) {
#pragma unroll 1
  for (int i = threadIdx.x; i < count; i += blockDim.x) body(i);
}

// Calls `add(slot)` for each lane. Those with no element get slot 0.
template <class Key, class Add>
__device__ void count_batch(const Binning<Key>& binning, DType type, const Key* starts,
                            const KeyBatch<Key>& batch, Add add) {
  int slots[batch.kLanes];
  binning.find(type, starts, batch.keys, slots);
  if (batch.present != batch.kAll) {
#pragma unroll
    for (int lane = 0; lane < batch.kLanes; ++lane) slots[lane] *= batch.has(lane);
  }
#pragma unroll
  for (const int slot : slots) add(slot);
}

constexpr int kByteKeys = 256;
// Beside one for each bin: the slots at both ends, and those of the 8-bit keys.
constexpr int kSpareCounters = 2 + kByteKeys + 1;

// Each block counts a *window* of the bins, which is all of them if they fit.
template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    count_bins(const __grid_constant__ Slices slices, BinTables<Key> tables, IndexArray result,
               int bins, int window, int windows, int parts) {
  __shared__ Binning<Key> first_binning;
  const int first = blockIdx.x % windows * window;
  const int count = min(window, bins - first);
  const SlicePart<Key> part(slices, blockIdx.x / windows, parts);
  const auto binning = [&] { return tables.binnings[part.slice].part(first, count); };
  // There are so few 8-bit keys that it pays to count those, and to find each one's bin later.
  const DType type = slices.codec.type();
  const bool counts_keys = sizeof(Key) == 4 && type.bytes == 1;
  if (threadIdx.x == 0) {
    first_binning = binning();
    if (counts_keys) first_binning = {Binning<Key>::Way::kByOffset, kByteKeys, kByteKeys, 0, {}};
  }
  Key* starts = dynamic_shared<Key>();
  const int edges = tables.length > 0 ? window + 1 : 0;
  auto* counts = reinterpret_cast<uint32_t*>(starts + edges);
  uint32_t* first_counts = counts + (counts_keys ? window + 2 : 0);
  each(min(edges, count + 1), [&](int i) { starts[i] = tables.starts(part.slice)[first + i]; });
  each(window + kSpareCounters, [&](int i) { counts[i] = 0; });
  __syncthreads();

  part.for_each_batch([&](const KeyBatch<Key>& batch) {
    count_batch(Binning<Key>(first_binning), type, starts, batch,
                [&](int slot) { atomicAdd(first_counts + slot, 1); });
  });
  __syncthreads();
  if (counts_keys) {
#pragma unroll 1
    for (Key key = threadIdx.x; key < kByteKeys; key += blockDim.x) {
      int slot[1];
      binning().find(type, starts, {key}, slot);
      atomicAdd(counts + slot[0], first_counts[key + 1]);
    }
    __syncthreads();
  }
  each(count, [&](int i) {
    if (counts[i + 1] != 0) result.add(part.slice * bins + first + i, counts[i + 1]);
  });
}

// With still more bins, each counter in shared memory serves the first that asks for it. Crowded
// bins are likely to be first, and the others are counted in device memory.
template <class Key>
__global__ void __launch_bounds__(kLargestBlock)
    count_many_bins(const __grid_constant__ Slices slices, BinTables<Key> tables, IndexArray result,
                    int bins, int parts) {
  constexpr int kCounters = 4096;
  __shared__ uint32_t counts[kCounters];
  __shared__ int owners[kCounters];
  const SlicePart<Key> part(slices, blockIdx.x, parts);
  const auto add_to_result = [&](int slot, uint32_t count) {
    result.add(part.slice * bins + slot - 1, count);
  };
  each(kCounters, [&](int i) { counts[i] = owners[i] = 0; });
  __syncthreads();
  part.for_each_batch([&](const KeyBatch<Key>& batch) {
    count_batch(tables.binnings[part.slice], slices.codec.type(), tables.starts(part.slice), batch,
                [&](int slot) {
                  if (slot == 0 || slot > bins) return;
                  const int counter = (slot + slot / kCounters) % kCounters;
                  const int owner = atomicCAS(owners + counter, 0, slot);
                  owner == 0 || owner == slot ? void(atomicAdd(counts + counter, 1))
                                              : add_to_result(slot, 1);
                });
  });
  __syncthreads();
  each(kCounters, [&](int i) {
    if (counts[i] != 0) add_to_result(owners[i], counts[i]);
  });
}

// Few edges are searched in shared memory.
template <class Key, class Number>
__global__ void __launch_bounds__(kLargestBlock)
    number_bins(const __grid_constant__ Slices slices, BinTables<Key> tables, Number* numbers,
                int parts) {
  constexpr int kMostShared = 4096;
  __shared__ Key shared_starts[kMostShared];
  __shared__ Binning<Key> binning;
  const SlicePart<Key> part(slices, blockIdx.x, parts);
  const Key* starts = tables.starts(part.slice);
  if (threadIdx.x == 0) binning = tables.binnings[part.slice];
  if (tables.length <= kMostShared) {
    each(static_cast<int>(tables.length), [&](int i) { shared_starts[i] = starts[i]; });
    starts = shared_starts;
  }
  __syncthreads();
  numbers += part.slice * slices.length;
  part.for_each_placed_batch([&](const KeyBatch<Key>& batch, int64_t first, int stride) {
    int slots[batch.kLanes];
    Binning<Key>(binning).find(slices.codec.type(), starts, batch.keys, slots);
#pragma unroll
    for (int quad = 0; quad < batch.kQuads; ++quad) {
      using Quad = Pack<Number, kQuad>;
      const Quad own = Quad::from_lanes([&](int lane) { return slots[kQuad * quad + lane] - 1; });
      own.store(numbers + first + quad * stride, slices.length - first - quad * stride);
    }
  });
}

template <class Key, class Number>
void launch_numbering(const Histogram& op, const BinTables<Key>& tables, CudaStream stream) {
  const int threads = block_for(op.slices.length / KeyBatch<Key>::kLanes);
  const int parts = parts_for(op.slices, resident_blocks(number_bins<Key, Number>, threads, 0));
  launch(number_bins<Key, Number>, {op.slices.count * parts, threads}, stream, op.slices, tables,
         static_cast<Number*>(op.numbers->data), parts);
}

template <class Key>
void launch_histogram(const Histogram& op, CudaStream stream) {
  const Slices& slices = op.slices;
  const int bins = op.maker.bins;
  const BinTables<Key> tables(op);
  const auto edges = static_cast<int>(tables.length);
  if (edges == 0) clear(op.counts.data, op.counts.bytes(slices.count * bins), stream);
  // An edge takes a thread about as long as a launch does.
  const auto makers =
      static_cast<int>(edges <= kLargestBlock ? 1
                                              : std::min<int64_t>(ceil_div(edges, kThreads),
                                                                  kManyBlocks / slices.count));
  const int at_once = makers > 1 ? 0 : edges;
  launch(make_bins<Key>, {slices.count, block_for(at_once)}, stream, op.maker, tables, op.counts, 1,
         at_once);
  if (makers > 1) {
    launch(make_bins<Key>, {slices.count * makers, kThreads}, stream, op.maker, tables, op.counts,
           makers, edges);
  }
  if (op.numbers != nullptr) {
    return op.numbers->type.bytes == 2 ? launch_numbering<Key, uint16_t>(op, tables, stream)
                                       : launch_numbering<Key, uint32_t>(op, tables, stream);
  }

  const int bytes_each = sizeof(uint32_t) + (edges > 0 ? sizeof(Key) : 0);
  const int windows =
      ceil_div<int>(bins, allow_most_shared_memory(count_bins<Key>) / bytes_each - kSpareCounters);
  const int threads = block_for(std::max<int64_t>(slices.length, bins) / KeyBatch<Key>::kLanes);
  if (windows > kMostWindows) {
    const int parts = parts_for(slices, resident_blocks(count_many_bins<Key>, threads, 0));
    launch(count_many_bins<Key>, {slices.count * parts, threads}, stream, slices, tables, op.counts,
           bins, parts);
    return;
  }
  const int window = ceil_div(bins, windows);
  const size_t bytes = (window + kSpareCounters) * bytes_each;
  const int parts = parts_for(slices, resident_blocks(count_bins<Key>, threads, bytes) / windows);
  launch(count_bins<Key>, {slices.count * parts * windows, threads, bytes}, stream, slices, tables,
         op.counts, bins, window, windows, parts);
}

}  // namespace
}  // namespace cuda

void Histogram::run(CudaStream stream) const {
  if (slices.count == 0 || maker.bins == 0) return;
  with_key_type(maker.type, [&]<class Key>(Key) { cuda::launch_histogram<Key>(*this, stream); });
}

}  // namespace gpuops
