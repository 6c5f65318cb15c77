// One pass. A block marks its span's outliers in shared memory, learns from the earlier blocks
// where its part of the list starts, and writes that part.
#include <algorithm>
#include <type_traits>

#include "ops/outliers/cuda/bitmask.cuh"
#include "ops/outliers/cuda/look_back.cuh"
#include "ops/outliers/cuda/trim.cuh"
#include "ops/outliers/cuda/walks.cuh"
#include "ops/outliers/select.h"
#include "runtime/cuda/device.h"

namespace gpuops {
namespace cuda {
namespace {

// With spans this short, those of all running blocks fit in the L2 cache.
constexpr int kCachedTiles = 2;
// The most positions that a block lines up in shared memory before it writes them to the list.
constexpr int kChunk = 2048;

// Whether it takes less work to visit every element than to search for each outlier.
GPUOPS_HOST_DEVICE bool is_dense(int64_t outliers, int64_t elements) {
  return 12 * outliers > elements;
}

// A warp's stores start on a cache line, since partly written sectors are slow.
template <class Bits>
__device__ void write_chunk(const Select& op, int64_t origin, const uint16_t* positions,
                            int64_t first_slot, uint32_t slots) {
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
    op.listing.write<Bits>(op.predicate.x, indices, first_slot + first, each);
  }
}

// Takes a chunk of elements at a time where outliers are dense, and else a chunk of outliers.
template <class Bits>
__device__ void write_list(const Select& op, const Bitmask<Bits>& bitmask, int64_t origin,
                           bool dense, int64_t first_slot, int slots) {
  static_assert(Span<Bits>::kTile % kChunk == 0);
  __shared__ uint16_t positions[kChunk];
#pragma unroll 1
  for (int begin = 0, end = 0, first = 0; begin < slots; begin = end, first += kChunk) {
    if (first > 0) __syncthreads();
    if (dense) {
      end = min(bitmask.count_before(first + kChunk), slots);
#pragma unroll 8
      for (int round = 0; round < kChunk / kThreads; ++round) {
        const uint32_t rank = bitmask.rank(first + threadIdx.x, round);
        if (rank < end) positions[rank - begin] = first + threadIdx.x + round * kThreads;
      }
    } else {
      end = min(begin + kChunk, slots);
#pragma unroll 1
      for (int rank = begin + threadIdx.x; rank < end; rank += kThreads) {
        positions[rank - begin] = bitmask.position(rank);
      }
    }
    __syncthreads();
    write_chunk<Bits>(op, origin, positions, first_slot + begin, end - begin);
  }
}

template <class Bits, class Walk>
__global__ void __launch_bounds__(kThreads, std::is_same_v<Walk, Tiles<Bits>> ? 4 : 2)
    select_spans(const __grid_constant__ Select op, Walk walk, Divisor spans_per_segment,
                 LookBack::Word* progress) {
  __shared__ Bitmask<Bits> bitmask;
  const Listing& listing = op.listing;
  const int64_t segment = spans_per_segment.quotient(blockIdx.x);
  const int place = blockIdx.x - segment * spans_per_segment.value();
  const int64_t begin = segment * listing.segment_length;
  const int64_t origin = (begin & -kLanes<Bits>)+int64_t{place} * walk.span_length();
  const Span<Bits> span{origin, begin,
                        std::min(origin + walk.span_length(), begin + listing.segment_length)};

  int packs = 0;
  if (span.length() > 0) {
    // A short span would leave too few loads in flight while its block waits for the others.
    if (span.length() <= kCachedTiles * Span<Bits>::kTile) span.prefetch(op.predicate.x);
    walk.walk(op.predicate, span, [&](const Batch<Bits>& batch, Flags<Bits>* flags) {
      trim(batch, op.padding, flags);
#pragma unroll
      for (int i = 0; i < kPacks; ++i, packs += kThreads)
        bitmask.set(packs + threadIdx.x, flags[i]);
    });
  }
  const uint32_t hits = bitmask.index(packs);
  const int64_t before = spans_per_segment.value() == 1
                             ? 0
                             : LookBack(progress + blockIdx.x - place, place).sum_before(hits);
  if (place == spans_per_segment.value() - 1 && threadIdx.x == 0) {
    listing.counts.store(segment, before + hits);
  }
  const int64_t first_slot = segment * listing.capacity + before;
  const auto slots = static_cast<int>(std::clamp<int64_t>(listing.capacity - before, 0, hits));
  write_list(op, bitmask, origin, is_dense(hits, packs * kLanes<Bits>), first_slot, slots);
}

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    pad_lists(const __grid_constant__ Listing listing, Divisor blocks_per_segment) {
  const int64_t segment = blocks_per_segment.quotient(blockIdx.x);
  const int64_t own = blocks_per_segment.remainder(blockIdx.x) * kThreads + threadIdx.x;
#pragma unroll 1
  for (int64_t rank = listing.counts.load(segment) + own; rank < listing.capacity;
       rank += blocks_per_segment.value() * kThreads) {
    listing.pad<Bits>(segment * listing.capacity + rank);
  }
}

template <class Bits>
void launch_select(const Select& op, CudaStream stream) {
  static_assert(Span<Bits>::kTile >= Select::kShortestSpan);
  const Listing& listing = op.listing;
  if (listing.segment_length == 0) {
    clear(listing.counts.data, listing.counts.bytes(listing.segments), stream);
  }
  // The values are read a second time, so where they may be many a span must stay in the cache.
  const bool rereads = listing.has_values() && is_dense(listing.capacity, listing.segment_length);
  const int tiles = rereads ? kCachedTiles : Bitmask<Bits>::kTiles;
  with_span_walk<Bits>(op.predicate, tiles, [&]<class Walk>(const Walk& walk) {
    const bool aligned = listing.segments == 1 || listing.segment_length % kLanes<Bits> == 0;
    const int64_t spans = ceil_div<int64_t>(
        listing.segment_length + (aligned ? 0 : kLanes<Bits> - 1), walk.span_length());
    const int64_t blocks = listing.segments * spans;
    auto* progress = Workspace(op.workspace).take<LookBack::Word>(blocks);
    if (spans > 1) clear(progress, blocks * sizeof(*progress), stream);
    // The marks and the intervals of very short runs exceed the default limit.
    allow_most_shared_memory(select_spans<Bits, Walk>);
    launch(select_spans<Bits, Walk>, {blocks, kThreads, walk.shared_bytes()}, stream, op, walk,
           Divisor(spans), progress);
  });
  const int64_t blocks =
      std::min(ceil_div<int64_t>(listing.capacity, 4 * kThreads), kManyBlocks / 4);
  launch(pad_lists<Bits>, {listing.segments * blocks, kThreads}, stream, listing, Divisor(blocks));
}

}  // namespace
}  // namespace cuda

void Select::run(CudaStream stream) const {
  if (listing.segments == 0) return;
  with_width(predicate.x.type, [&]<class Bits>(Bits) { cuda::launch_select<Bits>(*this, stream); });
}

}  // namespace gpuops
