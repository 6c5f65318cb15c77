// One pass. A block marks its span's outliers in shared memory, learns from the earlier blocks
// where its part of the list starts, and writes that part.
#include <algorithm>
#include <cub/block/block_scan.cuh>
#include <type_traits>

#include "cuda/look_back.cuh"
#include "cuda/trim.cuh"
#include "cuda/walks.cuh"
#include "ops/select.h"

namespace gpuops {
namespace cuda {
namespace {

constexpr int kCachedTiles = 2;

// Whether it takes less work to visit every element than to search for each outlier.
GPUOPS_SHARED bool is_dense(int64_t outliers, int64_t elements) { return 4 * outliers > elements; }

// The flags of a span, and the means to find the n-th that is set.
template <class Bits>
struct Marks {
  using OfPack = std::conditional_t<sizeof(Bits) == 1, uint16_t, uint8_t>;
  using Scan = cub::BlockScan<uint32_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;

  // As many as `before` can count. The longer a span, the less its block waits for the others.
  static constexpr int kWordsPerThread = sizeof(Bits) < 4 ? 8 : 16;
  static constexpr int kWords = kThreads * kWordsPerThread;
  static constexpr int kPacksPerWord = sizeof(uint32_t) / sizeof(OfPack);
  static constexpr int kBitsPerPack = 8 * sizeof(OfPack);
  static constexpr int kTiles = kWords * kPacksPerWord / (kThreads * kPacks);
  static_assert(kTiles * Span<Bits>::kTile <= 1 << 16);

  alignas(sizeof(uint4)) uint32_t words[kWords];
  uint16_t before[kWords];
  typename Scan::TempStorage scan;

  __device__ void set(int pack, Flags<Bits> flags) {
    reinterpret_cast<OfPack*>(words)[pack] = flags.bits();
  }

  // Returns how many flags the first `packs` have. The whole block must call this.
  __device__ uint32_t index(int packs) {
    __syncthreads();
    const int first = threadIdx.x * kWordsPerThread;
    uint32_t counts[kWordsPerThread];
#pragma unroll
    for (int i = 0; i < kWordsPerThread; i += 4) {
      const uint4 own = (first + i) * kPacksPerWord < packs
                            ? reinterpret_cast<uint4&>(words[first + i])
                            : uint4{};
      counts[i] = popcount(own.x);
      counts[i + 1] = popcount(own.y);
      counts[i + 2] = popcount(own.z);
      counts[i + 3] = popcount(own.w);
    }
    uint32_t total;
    Scan(scan).ExclusiveSum(counts, counts, total);
#pragma unroll
    for (int i = 0; i < kWordsPerThread; ++i) before[first + i] = counts[i];
    __syncthreads();
    return total;
  }

  // How far into the span the outlier of this rank lies.
  __device__ int position(uint32_t rank) const {
    int word = 0;
#pragma unroll
    for (int step = kWords / 2; step > 0; step /= 2) {
      if (before[word + step] <= rank) word += step;
    }
    const uint32_t bits = words[word];
    const uint32_t earlier = rank - before[word];
    int bit = 0;
#pragma unroll
    for (int step = 16; step > 0; step /= 2) {
      if (popcount(bits << (32 - step - bit)) <= earlier) bit += step;
    }
    return (word * kPacksPerWord + bit / kBitsPerPack) * kLanes<Bits> + bit % kBitsPerPack;
  }

  // The inverse of position(), or the largest number for an element that is no outlier.
  __device__ uint32_t rank(uint32_t position) const {
    const uint32_t pack = position / kLanes<Bits>;
    const int bit = pack % kPacksPerWord * kBitsPerPack + position % kLanes<Bits>;
    const uint32_t up_to_it = words[pack / kPacksPerWord] << (31 - bit);
    return up_to_it >> 31 ? before[pack / kPacksPerWord] + popcount(up_to_it) - 1 : ~0u;
  }

 private:
  __device__ static uint32_t popcount(uint32_t bits) { return __popc(bits); }
};

// A thread takes an element at a time where outliers are dense, and else a slot at a time.
template <class Bits>
__device__ void write_list(const Select& op, const Marks<Bits>& marks, int64_t origin, int elements,
                           int64_t first_slot, int slots) {
  const bool dense = is_dense(slots, elements);
#pragma unroll 1
  for (int first = threadIdx.x; first < (dense ? elements : slots); first += kPacks * kThreads) {
    uint32_t ranks[kPacks];
    int64_t indices[kPacks];
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int own = first + i * kThreads;
      ranks[i] = dense ? marks.rank(own) : own;
      indices[i] = origin + (dense || own >= slots ? own : marks.position(own));
    }
    op.listing.write<Bits>(op.predicate.x, indices, [&](auto body) {
#pragma unroll
      for (int i = 0; i < kPacks; ++i) {
        if (ranks[i] < static_cast<uint32_t>(slots)) body(i, first_slot + ranks[i]);
      }
    });
  }
}

template <class Bits, class Walk>
__global__ void __launch_bounds__(kThreads, std::is_same_v<Walk, Tiles<Bits>> ? 4 : 2)
    select_spans(const __grid_constant__ Select op, Walk walk, Divisor spans_per_member,
                 LookBack::Word* progress) {
  __shared__ Marks<Bits> marks;
  const Listing& listing = op.listing;
  const int64_t member = spans_per_member.quotient(blockIdx.x);
  const int place = blockIdx.x - member * spans_per_member.value();
  const int64_t begin = member * listing.segment;
  const int64_t origin = (begin & -kLanes<Bits>)+int64_t{place} * walk.span_length();
  const Span<Bits> span{origin, begin,
                        std::min(origin + walk.span_length(), begin + listing.segment)};

  int packs = 0;
  if (span.length() > 0) {
    walk.walk(op.predicate, span, [&](const Batch<Bits>& batch, Flags<Bits>* flags) {
      trim(batch, listing.shard, flags);
#pragma unroll
      for (int i = 0; i < kPacks; ++i, packs += kThreads) marks.set(packs + threadIdx.x, flags[i]);
    });
  }
  const uint32_t hits = marks.index(packs);
  const int64_t before = spans_per_member.value() == 1
                             ? 0
                             : LookBack(progress + blockIdx.x - place, place).sum_before(hits);
  if (place == spans_per_member.value() - 1 && threadIdx.x == 0) {
    listing.counts.store(member * listing.cells, before + hits);
  }
  const int64_t first_slot = member * listing.capacity + before;
  const auto slots = static_cast<int>(std::clamp<int64_t>(listing.capacity - before, 0, hits));
  write_list(op, marks, origin, packs * kLanes<Bits>, first_slot, slots);
}

template <class Bits>
__global__ void __launch_bounds__(kThreads)
    pad_lists(const __grid_constant__ Listing listing, Divisor blocks_per_member) {
  const int64_t member = blocks_per_member.quotient(blockIdx.x);
  const int64_t own = blocks_per_member.remainder(blockIdx.x) * kThreads + threadIdx.x;
#pragma unroll 1
  for (int64_t rank = listing.counts.load(member * listing.cells) + own; rank < listing.capacity;
       rank += blocks_per_member.value() * kThreads) {
    listing.pad<Bits>(member * listing.capacity + rank);
  }
}

template <class Bits>
void launch_select(const Select& op, CudaStream stream) {
  static_assert(Span<Bits>::kTile >= Select::kShortestSpan);
  const Listing& listing = op.listing;
  if (listing.cells > 1 || listing.segment == 0) {
    clear(listing.counts.data, listing.counts.bytes(listing.members * listing.cells), stream);
  }
  // The values are read a second time, so where they may be many a span must stay in the cache.
  const bool rereads = listing.has_values() && is_dense(listing.capacity, listing.segment);
  const int tiles = rereads ? kCachedTiles : Marks<Bits>::kTiles;
  with_span_walk<Bits>(op.predicate, tiles, [&]<class Walk>(const Walk& walk) {
    const bool aligned = listing.members == 1 || listing.segment % kLanes<Bits> == 0;
    const int64_t spans =
        ceil_div<int64_t>(listing.segment + (aligned ? 0 : kLanes<Bits> - 1), walk.span_length());
    const int64_t blocks = listing.members * spans;
    auto* progress = Workspace(op.workspace).take<LookBack::Word>(blocks);
    if (spans > 1) clear(progress, blocks * sizeof(*progress), stream);
    launch(select_spans<Bits, Walk>, {blocks, kThreads, walk.shared_bytes()}, stream, op, walk,
           Divisor(spans), progress);
  });
  const int64_t blocks =
      std::min(ceil_div<int64_t>(listing.capacity, 4 * kThreads), kManyBlocks / 4);
  launch(pad_lists<Bits>, {listing.members * blocks, kThreads}, stream, listing, Divisor(blocks));
}

}  // namespace
}  // namespace cuda

void Select::run(CudaStream stream) const {
  if (listing.members == 0) return;
  with_width(predicate.x.type, [&]<class Bits>(Bits) { cuda::launch_select<Bits>(*this, stream); });
}

}  // namespace gpuops
