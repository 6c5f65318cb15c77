#include <array>

#include "collective/cuda/grid_sums.cuh"
#include "ops/label/borders.h"
#include "ops/label/label.h"
#include "runtime/cuda/answer_each.cuh"
#include "slices/cuda/pack.cuh"

namespace gpuops::label {
namespace {

using namespace cuda;

// For each thread.
constexpr int kWords = 4;
constexpr int kNodes = 8;

template <class Id>
__global__ void __launch_bounds__(kThreads)
    find_stretches(const __grid_constant__ Stretches<Id> stretches, LookBack::Word* progress) {
  const auto read = [](const uint8_t* pixels) {
    const auto pack = Pack<uint8_t, kWordBits>::load_unaligned(pixels);
    return std::bit_cast<std::array<uint32_t, kWordBits / 4>>(pack);
  };
  const int64_t first = (int64_t{blockIdx.x} * kThreads + threadIdx.x) * kWords;
  uint32_t starts[kWords];
  uint32_t count = 0;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    starts[i] = first + i < stretches.words ? stretches.pack(first + i, read) : 0;
    count += __popc(starts[i]);
  }
  const GridSums sums(count, LookBack(progress, blockIdx.x));
  Id before = sums.before_block + sums.before_thread;
#pragma unroll
  for (int i = 0; i < kWords; ++i) {
    if (first + i < stretches.words) stretches.starts[first + i] = {starts[i], before};
    before += __popc(starts[i]);
  }
  for (uint32_t i = threadIdx.x; i < sums.of_block; i += kThreads) {
    stretches.forest.parents[sums.before_block + i] = sums.before_block + i;
  }
}

template <class Id>
__global__ void __launch_bounds__(kThreads)
    join_stretches(const __grid_constant__ Stretches<Id> stretches) {
  const int64_t word = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (word < stretches.words) stretches.join(word);
}

// A node's root is in its block or an earlier one, so none waits for a block that has not started.
template <class Id>
__global__ void __launch_bounds__(kThreads)
    number_objects(const __grid_constant__ Stretches<Id> stretches, LookBack::Word* progress) {
  const Forest<Id> forest = stretches.forest;
  const Id count = stretches.count();
  const Id start = Id{blockIdx.x} * kThreads * kNodes;
  if (start >= count) return;
  const Id first = start + threadIdx.x / kWarp * kWarp * kNodes + lane_index();
  Id parents[kNodes];
#pragma unroll
  for (int i = 0; i < kNodes; ++i) {
    parents[i] = first + i * kWarp < count ? forest.parents[first + i * kWarp] : 0;
  }
  uint32_t roots[kNodes];
  uint32_t of_warp = 0;
#pragma unroll
  for (int i = 0; i < kNodes; ++i) {
    roots[i] = __ballot_sync(kWholeWarp, parents[i] == first + i * kWarp);
    of_warp += __popc(roots[i]);
  }
  const GridSums sums(lane_index() == kWarp - 1 ? of_warp : 0, LookBack(progress, blockIdx.x));
  Id number = sums.before_block + sums.before_thread;
#pragma unroll
  for (int i = 0; i < kNodes; ++i) {
    if (roots[i] >> lane_index() & 1) {
      forest.set_number(first + i * kWarp, number + __popc(roots[i] & low_bits(lane_index())));
    }
    number += __popc(roots[i]);
  }
  __syncthreads();
#pragma unroll
  for (int i = 0; i < kNodes; ++i) {
    const Id node = first + i * kWarp;
    if (node < count && parents[i] != node) forest.inherit_number(node, parents[i]);
  }
}

template <class Id, class Index>
__global__ void __launch_bounds__(kThreads)
    paint_labels(const __grid_constant__ Stretches<Id> stretches, Index* labels) {
  const int64_t start = int64_t{blockIdx.x} * kThreads * kPacks + threadIdx.x;
  Index own[kPacks][kLanes<Index>];
  const auto first = [&](int i) { return (start + i * kThreads) * kLanes<Index>; };
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    if (first(i) < stretches.op.pixels) stretches.paint(first(i), own[i]);
  }
#pragma unroll
  for (int i = 0; i < kPacks; ++i) {
    const auto pack = Pack<Index>::from_lanes([&](int lane) { return own[i][lane]; });
    pack.store(labels + first(i), stretches.op.pixels - first(i));
  }
}

template <class Id>
void label_objects(const Stretches<Id>& stretches, CudaStream stream) {
  const Label& op = stretches.op;
  const auto blocks = [](int64_t count, int each) {
    return LaunchShape{ceil_div<int64_t>(count, kThreads * each), kThreads};
  };
  const LaunchShape finding = blocks(stretches.words, kWords);
  const LaunchShape numbering = blocks(stretches.capacity, kNodes);
  auto* progress = Workspace(op.workspace).take<LookBack::Word>(finding.blocks + numbering.blocks);
  clear(progress, (finding.blocks + numbering.blocks) * sizeof(*progress), stream);
  launch(find_stretches<Id>, finding, stream, stretches, progress);
  launch(join_stretches<Id>, blocks(stretches.words, 1), stream, stretches);
  launch(number_objects<Id>, numbering, stream, stretches, progress + finding.blocks);
  const auto paint = [&]<class Index>(Index* labels) {
    launch(paint_labels<Id, Index>, blocks(op.pixels, kPacks * kLanes<Index>), stream, stretches,
           labels);
  };
  if constexpr (sizeof(Id) == 8) {
    if (op.labels.wide) paint(static_cast<int64_t*>(op.labels.data));
  }
  if (!op.labels.wide) paint(static_cast<int32_t*>(op.labels.data));
  answer_each(stretches, op.images, stream);
}

}  // namespace

void Label::run(CudaStream stream) const {
  with_stretches([&](const auto& stretches) { label_objects(stretches, stream); });
}

void ConnectLabels::run(CudaStream stream) const {
  with_steps([&](const auto& step, int64_t count) { answer_each(step, count, stream); });
}

void Relabel::run(CudaStream stream) const {
  with_steps([&](const auto& step, int64_t count) { answer_each(step, count, stream); });
}

}  // namespace gpuops::label
