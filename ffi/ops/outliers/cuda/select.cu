// One pass. A block marks its span's outliers in shared memory, learns from the earlier blocks
// where its part of the list starts, and writes that part.
#include <algorithm>

#include "collective/cuda/look_back.cuh"
#include "ops/outliers/cuda/ranked_marks.cuh"
#include "ops/outliers/select.h"
#include "runtime/cuda/device.h"

namespace gpuops {
namespace cuda {
namespace {

// With spans this short, those of all running blocks fit in the L2 cache.
constexpr int kCachedBatches = 2;
// The most positions that a block lines up in shared memory before it writes them to the list.
constexpr int kChunk = 2048;

// Whether it takes less work to visit every element than to search for each outlier.
GPUOPS_HOST_DEVICE bool is_dense(int64_t outliers, int64_t elements) {
  return 12 * outliers > elements;
}

// A warp's stores start on a cache line, since partly written sectors are slow.
template <class Bits>
__device__ void write_chunk(const Operand& x, const Listing& listing, int64_t origin,
                            const uint16_t* positions, int64_t first_slot, uint32_t slots) {
  const int lead = static_cast<int>(first_slot % kWarp);
#pragma unroll 1
  for (int first = threadIdx.x - lead; first < static_cast<int>(slots);
       first += kPacks * kThreads) {
    const auto each = [&](auto body) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (static_cast<uint32_t>(first + i * kThreads) < slots) body(i, i * kThreads);
      }
    };
    int64_t indices[kPacks] = {};
    each([&](int i, int later) { indices[i] = origin + positions[first + later]; });
    listing.write<Bits>(x, indices, first_slot + first, each);
  }
}

// Takes a chunk of elements at a time where outliers are dense, and else a chunk of outliers.
template <class Bits>
__device__ void write_list(const Operand& x, const Listing& listing, const RankedMarks& marks,
                           int64_t origin, bool dense, int64_t first_slot, int slots) {
  static_assert(kBatchPacks * kLanes<Bits> % kChunk == 0);
  __shared__ uint16_t positions[kChunk];
#pragma unroll 1
  for (int begin = 0, end = 0, first = 0; begin < slots; begin = end, first += kChunk) {
    if (first > 0) __syncthreads();
    if (dense) {
      end = min(marks.count_before(first + kChunk), slots);
#pragma unroll 8
      for (int round = 0; round < kChunk / kThreads; ++round) {
        const uint32_t rank = marks.rank(first + threadIdx.x + round * kThreads);
        if (rank < end) positions[rank - begin] = first + threadIdx.x + round * kThreads;
      }
    } else {
      end = min(begin + kChunk, slots);
#pragma unroll 1
      for (int rank = begin + threadIdx.x; rank < end; rank += kThreads) {
        positions[rank - begin] = marks.position(rank);
      }
    }
    __syncthreads();
    write_chunk<Bits>(x, listing, origin, positions, first_slot + begin, end - begin);
  }
}

template <class Bits, class Test>
__global__ void __launch_bounds__(kThreads, 4)
    select_spans(const __grid_constant__ Test test, const __grid_constant__ Padding padding,
                 const __grid_constant__ Listing listing, LookBack::Word* progress) {
  __shared__ RankedMarks marks;
  const auto span = test.tile(blockIdx.x);
  const int spans = test.tiles.per_panel.value();
  const int64_t panel = span.panel;
  const int place = span.part;

  // A short span would leave too few loads in flight while its block waits for the others.
  if (span.batches() <= kCachedBatches) test.walk.prefetch(span);
  if (span.length > 0) marks.set(test, blockIdx.x, padding);
  const uint32_t hits = marks.index(span.length);
  const int64_t before =
      spans == 1 ? 0 : LookBack(progress + blockIdx.x - place, place).sum_before(hits);
  if (place == spans - 1 && threadIdx.x == 0) listing.counts.store(panel, before + hits);
  const int64_t first_slot = panel * listing.capacity + before;
  const auto slots = static_cast<int>(std::clamp<int64_t>(listing.capacity - before, 0, hits));
  write_list<Bits>(test.predicate.x, listing, marks, span.origin, is_dense(hits, span.length),
                   first_slot, slots);
}

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    pad_lists(const __grid_constant__ Listing listing, Divisor blocks_per_panel) {
  const int64_t panel = blocks_per_panel.quotient(blockIdx.x);
  const int64_t own = blocks_per_panel.remainder(blockIdx.x) * kThreads + threadIdx.x;
#pragma unroll 1
  for (int64_t rank = listing.counts.load(panel) + own; rank < listing.capacity;
       rank += blocks_per_panel.value() * kThreads) {
    listing.pad<Bits>(panel * listing.capacity + rank);
  }
}

template <class Bits>
void launch_select(const Select& op, CudaStream stream) {
  static_assert(kBatchPacks * kLanes<Bits> >= Select::kShortestSpan);
  const Listing& listing = op.listing;
  if (listing.panel_length == 0) {
    clear(listing.counts.data, listing.counts.bytes(listing.panels), stream);
  } else {
    // The values are read a second time, so where they may be many a span must stay in the cache.
    const bool rereads = listing.has_values() && is_dense(listing.capacity, listing.panel_length);
    const Slicings slicings = slicings_of_bounds(op.call);
    const Slicing& bounds = for_spans<Bits>(slicings);
    auto test =
        span_test<Bits>(op.call, bounds, rereads ? kCachedBatches : Marks::kMostBatches<Bits>,
                        listing.panel_length);
    const auto kernel = select_spans<Bits, decltype(test)>;
    auto* progress = Workspace(op.workspace).take<LookBack::Word>(test.tiles.count);
    // The marks and the intervals of very short slices exceed the default limit.
    allow_most_shared_memory(kernel);
    if (test.tiles.per_panel.value() > 1)
      clear(progress, test.tiles.count * sizeof(*progress), stream);
    launch(kernel, test.launch_shape(), stream, test, op.padding, listing, progress);
  }
  const int64_t blocks =
      std::min(ceil_div<int64_t>(listing.capacity, 4 * kThreads), kManyBlocks / 4);
  launch(pad_lists<Bits>, {listing.panels * blocks, kThreads}, stream, listing, Divisor(blocks));
}

}  // namespace
}  // namespace cuda

void Select::run(CudaStream stream) const {
  if (listing.panels == 0) return;
  with_width(call.operand("x").type,
             [&]<class Bits>(Bits) { cuda::launch_select<Bits>(*this, stream); });
}

}  // namespace gpuops
