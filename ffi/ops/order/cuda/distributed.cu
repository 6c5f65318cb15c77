#include <algorithm>

#include "ops/order/advance.h"
#include "ops/order/clip_mask.h"
#include "ops/order/cuda/batch_pass.cuh"
#include "ops/order/cuda/clip_mask.cuh"
#include "ops/order/cuda/warp_group.cuh"
#include "ops/order/histogram.h"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kBlock = 256;
constexpr int64_t kLeastPerBlock = 32768;
constexpr int64_t kEnoughBlocks = 1024;

// Which state and part a block has. Blocks that read the same elements run side by side.
struct Assignment {
  int64_t slice;
  int64_t index;
  ThreadRank thread;

  __device__ Assignment(const DistributedPass& op, int parts) {
    const auto tasks = static_cast<uint32_t>(op.tasks_per_slice);
    const auto slices = static_cast<uint32_t>(op.slices.count);
    index = blockIdx.x % tasks;
    slice = blockIdx.x / tasks % slices;
    thread = {static_cast<int>(threadIdx.x), kBlock, static_cast<int>(blockIdx.x / tasks / slices),
              parts};
  }
};

struct HistogramMemory {
  uint32_t bins[2 << Histogram::kMostBinBits];
  Search searches[2];
  WarpGroup::Memory warps;
};

// Returns how many of this thread's keys lie below the last.
template <class Key, class Order>
__device__ __noinline__ uint32_t count_bins(SliceReader<Key> reader, ThreadRank thread, Order order,
                                            Key last_key, int histograms, int bin_bits) {
  HistogramMemory& memory = *dynamic_shared<HistogramMemory>();
  thread.count = kBlock;
  uint32_t numbers = 0;
  for_each_batch_in(order, reader, thread, [&](const auto& batch, auto) {
    numbers += below_last_key(batch, last_key);
    const auto& ordered = order(batch);
#pragma unroll 1
    for (int i = 0; i < histograms; ++i) {
      add_to_bins(ordered, memory.searches[i], bin_bits, memory.bins + (i << bin_bits));
    }
  });
  return numbers;
}

template <class Key>
__global__ void __launch_bounds__(kBlock, 4)
    histogram(const __grid_constant__ Histogram op, int parts) {
  HistogramMemory& memory = *dynamic_shared<HistogramMemory>();
  const WarpGroup warps(kBlock, memory.warps);
  const Assignment own(op, parts);
  const DistributedState& state = op.state(own.slice, own.index);
  if (state.is_done()) return;
  const SliceReader<Key> reader(op.slices, own.slice, &op.padding);
  const KeyCodec& codec = op.slices.codec;
  double* result = op.histogram(own.slice, own.index);

  if (state.wants_moments()) {
    const Moments sums = warps.sum(codec.with_values(
        [&](auto value) { return own_moments(value, state.ordering(), reader, own.thread); }));
    if (threadIdx.x == 0) reinterpret_cast<Moments*>(result)[own.thread.part] = sums;
    return;
  }
  const int used = state.histograms() * op.shape.bins();
  for (int bin = threadIdx.x; bin < used; bin += kBlock) memory.bins[bin] = 0;
  if (threadIdx.x < 2) memory.searches[threadIdx.x] = state.search(threadIdx.x);
  __syncthreads();
  uint32_t numbers = 0;
  with_order(codec, state.ordering(), [&](auto order) {
    numbers = count_bins<Key>(reader, own.thread, order, codec.last_key(), state.histograms(),
                              op.shape.bin_bits);
  });
  numbers = warps.sum(numbers);
  // Whole numbers add up exactly, in any order.
  if (threadIdx.x == 0) atomicAdd(result + op.shape.count_word(), static_cast<double>(numbers));
  for (int bin = threadIdx.x; bin < used; bin += kBlock) {
    if (memory.bins[bin] != 0) atomicAdd(result + bin, static_cast<double>(memory.bins[bin]));
  }
}

template <class Parameters>
__global__ void __launch_bounds__(kWarp)
    advance_states(const __grid_constant__ Advance<Parameters> op) {
  const int64_t task = int64_t{blockIdx.x} * kWarp + threadIdx.x;
  if (task < op.tasks) op.advance(task);
}

template <class Key>
void launch_histogram(const Histogram& op, CudaStream stream) {
  const int64_t most_parts = op.shape.most_parts();
  const int64_t tasks = op.slices.count * op.tasks_per_slice;
  const int64_t parts = std::min({ceil_div(op.slices.length, kLeastPerBlock), most_parts,
                                  ceil_div(kEnoughBlocks, op.slices.count)});
  require(op.slices.length / parts <= INT32_MAX, "a slice is too long for its histograms");
  launch(histogram<Key>, {tasks * parts, kBlock, sizeof(HistogramMemory)}, stream, op,
         static_cast<int>(parts));
}

}  // namespace
}  // namespace cuda

void Histogram::run(CudaStream stream) const {
  if (slices.count == 0) return;
  cuda::clear(histograms, words() * sizeof(double), stream);
  with_key_type(slices.codec.type(),
                [&]<class Key>(Key) { cuda::launch_histogram<Key>(*this, stream); });
}

void ClipMask::run(CudaStream stream) const {
  with_key_type(slices.codec.type(),
                [&]<class Key>(Key) { cuda::launch_clip_mask<Key>(*this, stream); });
}

template <class Parameters>
void Advance<Parameters>::run(CudaStream stream) const {
  cuda::launch(cuda::advance_states<Parameters>,
               {ceil_div<int64_t>(tasks, cuda::kWarp), cuda::kWarp}, stream, *this);
}

template void Advance<QuantileParameters>::run(CudaStream) const;
template void Advance<ClipParameters>::run(CudaStream) const;

}  // namespace gpuops
