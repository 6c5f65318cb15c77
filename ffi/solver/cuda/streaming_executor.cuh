#pragma once

#include <cstdint>

#include "solver/cuda/batch_pass.cuh"
#include "solver/cuda/block_group.cuh"
#include "solver/cuda/block_team.cuh"
#include "solver/cuda/candidates.cuh"
#include "solver/search.h"

namespace gpuops::cuda {

// The candidate buffers of some warps, one after the other.
struct CandidateBuffers {
  std::byte* keys = nullptr;
  int key_bytes = 0;
  uint32_t* sizes = nullptr;
  int capacity = 0;
  int sample_share = 0;
};

// A long slice, or else a warp's candidates.
template <class Key, class Data>
class StreamedSource {
 public:
  using Batch = KeyBatch<Key>;
  using Reader = SliceReader<Key>;

  __device__ StreamedSource(const Reader& reader, int rank, bool reads_slice,
                            CandidateBuffer<Key> candidates)
      : reader_(reader), candidates_(candidates), reads_slice_(reads_slice), rank_(rank) {}

  __device__ int stride() const { return reader_.stride(); }
  __device__ const Slice& slice() const { return reader_.slice(); }

  template <class Visit>
  __device__ void for_each_batch(Visit visit) const {
    const int own_stride = reads_slice_ ? stride() : kQuad * kWarp;
    const int step = Batch::kQuads * own_stride;
    const int last_lane = kQuad * (kWarp - 1 - lane_index());
    int64_t first = kQuad * (reads_slice_ ? rank_ : lane_index());
    // The usual batches have a loop of their own, so that the others cost them no registers.
    const int64_t end =
        reads_slice_ ? reader_.plain_end() - last_lane : candidates_.size + kQuad * lane_index();
#pragma unroll 1
    for (; first < end; first += step) {
      forget_loads();
      visit(reads_slice_ ? reader_.load_plain(first) : candidates_.load(first), first);
    }
    if (!reads_slice_) return;
#pragma unroll 1
    for (; first - kQuad * lane_index() < reader_.length(); first += Batch::kQuads * stride()) {
      forget_loads();
      visit(reader_.load_any(first), first);
    }
  }

 private:
  const Reader& reader_;
  CandidateBuffer<Key> candidates_;
  bool reads_slice_;
  int rank_;
};

// Runs a Solver's passes over a long slice, with one or more whole blocks that stream it from
// device memory. Each has its own copy of the Solver.
//
// It must itself lie in shared memory, once for the block. Each thread's own copy would be spilled
// around every pass, and all those spills would not fit in the caches.
template <class Key, class Data, bool kIsWeighted>
class alignas(16) StreamingExecutor {
 public:
  static constexpr bool kHasCandidates = !kIsWeighted;

  __device__ StreamingExecutor(const typename Data::One& slice, const BlockGroup& blocks,
                               CandidateBuffers candidates, const Search<kHasCandidates>& search,
                               uint64_t* team_memory, uint32_t* counts, bool avoids_float64)
      : reader_{slice, kQuad * BlockTeam::size() * blocks.count()},
        blocks_(blocks),
        candidates_(candidates),
        search_(&search),
        team_memory_(team_memory),
        counts_(counts),
        avoids_float64_(avoids_float64) {}

  __device__ const BlockGroup& blocks() const { return blocks_; }
  __device__ BlockTeam team() const { return BlockTeam(team_memory_.get()); }

  __device__ void settle() {
    if (blocks_.count() > 1) blocks_.sync();
  }

  template <bool kMayClip>
  __device__ Findings run_pass() {
    const Pass& pass = search_->pass;
    team().each(count_packs(), [&](int i) { reinterpret_cast<uint4*>(counts_.get())[i] = {}; });
    if (kHasCandidates && pass.source == Pass::Source::kNewSample) draw_sample(this);
    Sums sums{};
    constexpr bool kMayBeNarrow = kMayClip && sizeof(Key) == 4;
    const bool is_narrow = kMayBeNarrow && avoids_float64_;
    if constexpr (kIsWeighted) {
      pass.kind == Pass::Kind::kWeigh ? weight_bound(this) : windows<Windowing::kWeights>(this);
    } else if (is_plain(pass, search_->selection.windows())) {
      pass.kind == Pass::Kind::kGather ? plain_gather(this) : plain_histogram(this);
    } else if (pass.kind == Pass::Kind::kPartition) {
      sums = is_narrow ? partition<kMayClip, kMayBeNarrow>(this) : partition<kMayClip, false>(this);
    } else if (kMayClip && pass.kind == Pass::Kind::kMoments) {
      sums = is_narrow ? moments<kMayBeNarrow>(this) : moments<false>(this);
    } else if (kMayClip && pass.ordering.by_deviation) {
      constexpr auto kNarrow = kMayBeNarrow ? Windowing::kNarrowDeviations : Windowing::kDeviations;
      is_narrow ? windows<kNarrow>(this) : windows<Windowing::kDeviations>(this);
    } else {
      windows<Windowing::kValues>(this);
    }
    __syncthreads();
    if (kMayClip && pass.has_sums()) sums = team().sum(sums);
    return blocks_.count() == 1 ? Findings{counts().read(), sums} : pool(sums, kMayClip);
  }

 private:
  using Self = SharedPointer<const StreamingExecutor>;
  using Source = StreamedSource<Key, Data>;

  __device__ const KeyCodec& codec() const { return reader_.codec(); }
  __device__ SharedCounts counts() const { return {counts_.get(), kIsWeighted}; }
  __device__ int count_packs() const { return ceil_div(search_->pass.counts << kIsWeighted, 4); }

  __device__ ThreadRank thread() const {
    return {blocks_.rank() * BlockTeam::size() + static_cast<int>(threadIdx.x),
            blocks_.count() * BlockTeam::size()};
  }

  __device__ CandidateBuffer<Key> empty_buffer() const {
    const auto capacity = static_cast<uint32_t>(candidates_.capacity);
    return {candidates_.keys + int64_t{capacity} * (threadIdx.x / kWarp * candidates_.key_bytes),
            candidates_.key_bytes, capacity, 0};
  }

  __device__ void keep(const CandidateBuffer<Key>& buffer) const {
    if (lane_index() == 0) {
      if (candidates_.capacity > 0) candidates_.sizes[threadIdx.x / kWarp] = buffer.size;
      if (buffer.overflows()) atomicAdd(counts_.get() + Counts::kOverflows, 1);
    }
    __syncwarp();
  }

  __device__ Source whole_slice() const { return {reader_, thread().rank, true, {}}; }

  __device__ Source source() const {
    const bool reads_slice = !kHasCandidates || search_->pass.source == Pass::Source::kSlice;
    CandidateBuffer<Key> buffer = empty_buffer();
    if (!reads_slice && buffer.capacity > 0) buffer.size = candidates_.sizes[threadIdx.x / kWarp];
    return {reader_, thread().rank, reads_slice, buffer};
  }

  // The passes are out of line, since each loop needs all the registers.

  __device__ __noinline__ static void draw_sample(Self self) {
    CandidateBuffer<Key> buffer = self->empty_buffer();
    const ThreadRank thread = self->thread();
    buffer.draw_sample(typename Data::One(self->reader_.slice()), thread.rank / kWarp,
                       thread.count / kWarp, self->candidates_.sample_share);
    self->keep(buffer);
  }

  __device__ __noinline__ static void plain_histogram(Self self) {
    take_plain_histogram<Key>(self->source(), self->codec(), self->search_->selection.windows(),
                              self->counts());
  }

  __device__ __noinline__ static void plain_gather(Self self) {
    take_plain_gather<Key>(self->source(), self->search_->selection, self->counts());
  }

  template <bool kMaySum, bool kIsNarrow>
  __device__ __noinline__ static Sums partition(Self self) {
    const Search<kHasCandidates>& search = self->search_[0];
    CandidateBuffer<Key> buffer = self->empty_buffer();
    const Sums sums = take_partition<Key, kMaySum, kIsNarrow>(
        self->whole_slice(), self->codec(), search.candidates.partition,
        search.pass.ordering.center, self->counts(), buffer);
    self->keep(buffer);
    return sums;
  }

  template <bool kIsNarrow>
  __device__ __noinline__ static Sums moments(Self self) {
    return take_moments<Key, kIsNarrow>(self->source(), self->codec(), self->search_->pass.ordering,
                                        self->counts());
  }

  template <Windowing kWindowing>
  __device__ __noinline__ static void windows(Self self) {
    const Search<kHasCandidates>& search = self->search_[0];
    CandidateBuffer<Key> buffer = self->empty_buffer();
    take_windows<Key, kWindowing>(self->source(), self->codec(), search.pass, search.selection,
                                  self->counts(), buffer);
    if (search.pass.copies) self->keep(buffer);
  }

  __device__ __noinline__ static void weight_bound(Self self) {
    take_weight_bound<Key>(self->whole_slice(), self->codec(), self->counts());
  }

  // Adds up the findings of all blocks.
  __device__ Findings pool(Sums sums, bool may_sum) {
    const Pass& pass = search_->pass;
    const GlobalScratch scratch = blocks_.scratch();
    const Counts own = counts().read();
    const auto rank = static_cast<int>(threadIdx.x);
    const bool has_sums = may_sum && pass.has_sums();
    const bool gathers = pass.kind == Pass::Kind::kGather;
    uint64_t* table = search_->selection.table();
#pragma unroll 4
    for (int i = rank; i < pass.counts; i += BlockTeam::size()) {
      const int64_t amount = own[i];
      if (amount != 0 && i != Counts::kGathered && i != Counts::kUnused) scratch.add(i, amount);
    }
    if (has_sums && rank == 0) scratch.extra<Sums>()[blocks_.rank()] = sums;
#pragma unroll 1
    for (int i = rank; gathers && i < own[Counts::kGathered]; i += BlockTeam::size()) {
      scratch.extra<uint64_t>()[scratch.add(Counts::kGathered, 1)] = table[i];
    }
    blocks_.sync();
    if (has_sums) sums = team().sum(rank < blocks_.count() ? scratch.extra<Sums>()[rank] : Sums{});
    if (gathers) {
      team().each(static_cast<int>(scratch.counts()[Counts::kGathered]),
                  [&](int i) { table[i] = scratch.extra<uint64_t>()[i]; });
    }
    if (scratch.counts().wide != kIsWeighted) return {scratch.counts(), sums};
    // The Solver reads them one at a time.
    team().each(count_packs(), [&](int i) {
      reinterpret_cast<uint4*>(counts_.get())[i] =
          __ldcg(reinterpret_cast<const uint4*>(scratch.words()) + i);
    });
    return {own, sums};
  }

  typename Source::Reader reader_;
  BlockGroup blocks_;
  CandidateBuffers candidates_;
  SharedPointer<const Search<kHasCandidates>> search_;
  SharedPointer<uint64_t> team_memory_;
  SharedPointer<uint32_t> counts_;
  bool avoids_float64_;
};

}  // namespace gpuops::cuda
