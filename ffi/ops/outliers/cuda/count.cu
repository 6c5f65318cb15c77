// A block counts in shared memory, and adds to the result only what is not zero.
#include <algorithm>

#include "ops/outliers/count.h"
#include "ops/outliers/cuda/trim.cuh"
#include "ops/outliers/cuda/walks.cuh"

namespace gpuops {
namespace cuda {
namespace {

constexpr int64_t kTilesPerBlock = 8;
constexpr int kSharedCounters = 2048 + 1;

// The counters of one block's span: one for each run if those fit, else one for each result.
class SpanCounters {
 public:
  template <class Bits>
  __device__ SpanCounters(const Counters& counters, const Runs& runs, const Span<Bits>& span,
                          uint32_t* shared)
      : counters_(counters),
        runs_(runs),
        own_(runs.of(counters.run, span)),
        by_run_(runs.most_per_span() <= kSharedCounters),
        slots_(by_run_                            ? own_.count
               : counters.size <= kSharedCounters ? counters.size
                                                  : 0),
        shared_(shared) {
#pragma unroll 1
    for (int slot = threadIdx.x; slot < slots_; slot += kThreads) shared_[slot] = 0;
    __syncthreads();
  }

  // Adds the tile that starts `offset` into the span. The whole warp must call this.
  template <class Bits>
  __device__ void add_tile(int offset, const Flags<Bits>* flags) const {
    const uint32_t tile = own_.phase + offset;
    if (in_one_run(tile, Span<Bits>::kTile)) {
      int hits = 0;
#pragma unroll
      for (int i = 0; i < kPacks; ++i) hits += flags[i].count();
      return add_for_warp(tile, hits);
    }
#pragma unroll
    for (int i = 0; i < kPacks; ++i) {
      const int hits = flags[i].count();
      if (!__any_sync(kWholeWarp, hits)) continue;
      const uint32_t pack = tile + (i * kThreads + threadIdx.x) * kLanes<Bits>;
      if (in_one_run(pack - lane_index() * kLanes<Bits>, kWarp * kLanes<Bits>)) {
        add_for_warp(pack, hits);
      } else if (hits != 0 && in_one_run(pack, kLanes<Bits>)) {
        add(pack, hits);
      } else {
#pragma unroll 1
        for (uint32_t left = flags[i].bits(); left != 0; left &= left - 1) {
          add(pack + __ffs(left) - 1, 1);
        }
      }
    }
  }

  __device__ void flush() const {
    __syncthreads();
#pragma unroll 1
    for (int slot = threadIdx.x; slot < slots_; slot += kThreads) {
      if (shared_[slot] != 0) counters_.array.add(by_run_ ? result(slot) : slot, shared_[slot]);
    }
  }

 private:
  __device__ bool in_one_run(uint32_t position, int length) const {
    return runs_.at(position) == runs_.at(position + length - 1);
  }

  __device__ int64_t result(int run) const { return counters_.indexer.offset(own_.first + run); }

  __device__ void add_for_warp(uint32_t position, int hits) const {
    const int total = warp_sum(hits);
    if (total != 0 && lane_index() == 0) add(position, total);
  }

  __device__ void add(uint32_t position, uint32_t hits) const {
    if (by_run_) {
      atomicAdd(shared_ + runs_.at(position), hits);
    } else {
      add_to_result(counters_, own_.first + runs_.at(position), hits, slots_ ? shared_ : nullptr);
    }
  }

  __device__ __noinline__ static void add_to_result(const Counters& counters, int64_t run,
                                                    uint32_t hits, uint32_t* shared) {
    const int64_t offset = counters.indexer.offset(run);
    if (shared == nullptr) return counters.array.add(offset, hits);
    atomicAdd(shared + offset, hits);
  }

  const Counters& counters_;
  Runs runs_;
  Runs::OfSpan own_;
  bool by_run_;
  int slots_;
  uint32_t* shared_;
};

template <class Bits, class Walk>
__global__ void __launch_bounds__(kThreads)
    count_spans(const __grid_constant__ Count op, Walk walk, Runs runs) {
  __shared__ uint32_t shared[kSharedCounters];
  const auto span = Span<Bits>::of_block(walk.span_length(), op.predicate.size);
  const SpanCounters counters(op.counters, runs, span, shared);
  int offset = 0;
  walk.walk(op.predicate, span, [&](const Batch<Bits>& batch, Flags<Bits>* flags) {
    trim(batch, op.padding, flags);
    counters.add_tile(offset, flags);
    offset += Span<Bits>::kTile;
  });
  counters.flush();
}

// A thread walks down one column, so its flags add up lane by lane.
template <class Bits>
__global__ void __launch_bounds__(kThreads)
    count_strips(const __grid_constant__ Count op, Strips<Bits> strips, bool owns_counters) {
  static_assert(Strips<Bits>::kTallest * kPacks <= UINT8_MAX);
  __shared__ uint32_t columns[kThreads * kLanes<Bits>];
  const Strip strip = strips.strip_of_block();
  // Columns that lie a period apart have one counter.
  const int period = static_cast<int>(std::min<int64_t>(op.repetition.period, strip.width));
#pragma unroll 1
  for (int i = threadIdx.x; i < period; i += kThreads) columns[i] = 0;

  Flags<Bits> sums{};
  strips.walk(op.predicate, strip, [&](const Batch<Bits>& batch, Flags<Bits>* flags) {
    trim(batch, op.padding, flags);
#pragma unroll
    for (int i = 0; i < kPacks; ++i) sums += flags[i];
  });

  int column = strips.column() % period;
#pragma unroll
  for (int lane = 0; lane < kLanes<Bits>; ++lane) {
    if (sums[lane] != 0) atomicAdd(columns + column, sums[lane]);
    if (++column == period) column = 0;
  }
  __syncthreads();
#pragma unroll 1
  for (int i = threadIdx.x; i < period; i += kThreads) {
    if (columns[i] == 0 && !owns_counters) continue;
    const int64_t run = op.counters.run.quotient(strips.sample(strip, i));
    const int64_t slot = op.counters.indexer.offset(run);
    owns_counters ? op.counters.array.store(slot, columns[i])
                  : op.counters.array.add(slot, columns[i]);
  }
}

template <class Bits>
void launch_count(const Count& op, CudaStream stream) {
  const Counters& counters = op.counters;
  const auto clear_counters = [&] {
    clear(counters.array.data, counters.array.bytes(counters.size), stream);
  };
  const int64_t run = counters.run.value();
  if (Strips<Bits>::suits(op.repetition, std::min(run, op.predicate.run.value()))) {
    const Strips<Bits> strips(op.predicate.size, op.repetition);
    // As in a count for each pixel of a few frames, where the result is large.
    const bool owns_counters = strips.holds_all_repeats(op.repetition) &&
                               counters.elements_each == op.repetition.repeats() &&
                               counters.size * counters.elements_each == op.predicate.size;
    if (!owns_counters) clear_counters();
    return launch(count_strips<Bits>, strips.launch_shape(), stream, op, strips, owns_counters);
  }
  clear_counters();
  const int64_t fitting = std::min<int64_t>(run, Span<Bits>::kTile) * (kSharedCounters - 1);
  const int64_t tiles = std::clamp<int64_t>(fitting / Span<Bits>::kTile, 1, kTilesPerBlock);
  with_span_walk<Bits>(op.predicate, tiles, [&]<class Walk>(const Walk& walk) {
    launch(count_spans<Bits, Walk>, span_launch_shape(walk, op.predicate.size), stream, op, walk,
           Runs(counters.run, walk.span_length()));
  });
}

}  // namespace
}  // namespace cuda

void Count::run(CudaStream stream) const {
  with_width(predicate.x.type, [&]<class Bits>(Bits) { cuda::launch_count<Bits>(*this, stream); });
}

}  // namespace gpuops
