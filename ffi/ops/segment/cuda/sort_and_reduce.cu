// Sorts the rows' numbers by id. A thread then reduces a quad of columns in registers: over a whole
// segment, or if that is heavy, over its rows in one chunk. Heavy segments have a table.
#include <algorithm>

#include "numeric/divisor.h"
#include "ops/segment/cuda/atomics.cuh"
#include "ops/segment/cuda/counting_sort.cuh"
#include "ops/segment/cuda/guessed_sum.cuh"
#include "ops/segment/segment.h"
#include "runtime/cuda/tuning.cuh"
#include "slices/cuda/key_batch.cuh"
#include "slices/cuda/load_keys.cuh"
#include "slices/cuda/pack.cuh"

namespace gpuops::segment {
namespace {

using namespace cuda;

constexpr int kChunk = SortAndReduce::kChunk;

// Positions in the sorted order.
struct Range {
  uint32_t begin;
  uint32_t end;

  __device__ bool is_heavy() const { return end - begin > kChunk; }
  // Many chunks would wait for each other to add to one total.
  __device__ int copies() const { return min((end - begin) / (32 * kChunk) + 1, 16u); }
};

struct Sorted : SortedRows {
  bool loads_quads = false;
  // This many threads share a chunk or a segment.
  Divisor team = {};

  __device__ Range range_of(uint32_t segment) const {
    return {starts[segment], starts[segment + 1]};
  }

  // No other heavy segment starts in the same chunk, or in one that this segment fills.
  __device__ int64_t heavy_place(Range range, int copy = 0) const {
    return (range.begin / kChunk + copy) * rows.columns;
  }

  // Calls `visit(column, count)` for each of the thread's quads.
  template <class Visit>
  __device__ void for_each_quad(Visit visit) const {
#pragma unroll 1
    for (int64_t column = kQuad * team.remainder(thread_index()); column < rows.columns;
         column += kQuad * team.value()) {
      visit(column, static_cast<int>(min(rows.columns - column, int64_t{kQuad})));
    }
  }

  __device__ static int64_t thread_index() { return int64_t{blockIdx.x} * kThreads + threadIdx.x; }
  __device__ int64_t team_index() const { return team.quotient(thread_index()); }

  // Has kBatch rows in flight. Lanes beyond the last column repeat it.
  template <int kBatch, class Reducer, class Scale>
  __device__ void reduce(const Reducer& reducer, Range range, int64_t column, int count,
                         const Scale (&scales)[kQuad],
                         typename Reducer::Total (&totals)[kQuad]) const {
    using Word = typename Reducer::Word;
#pragma unroll 1
    for (uint32_t first = range.begin; first < range.end; first += kBatch) {
      uint32_t members[kBatch];
      Word words[kBatch * kQuad];
#pragma unroll
      for (int i = 0; i < kBatch; ++i) members[i] = __ldg(order + min(first + i, range.end - 1));
      with_width_for<Word>(rows.type, [&]<class Bits>(Bits) {
        const auto row = [&](int i) {
          return static_cast<const Bits*>(rows.data) + column + members[i] * rows.columns;
        };
        if (loads_quads) {
#pragma unroll
          for (int i = 0; i < kBatch; ++i) load_quad(row(i), words + kQuad * i);
        } else {
#pragma unroll
          for (int i = 0; i < kBatch * kQuad; ++i)
            words[i] = __ldg(row(i / kQuad) + min(i % kQuad, count - 1));
        }
      });
      reducer.decode(words);
#pragma unroll
      for (int i = 0; i < kBatch; ++i) {
        if (i > 0 && first + i >= range.end) break;
#pragma unroll
        for (int lane = 0; lane < kQuad; ++lane) {
          reducer.fold(totals[lane], words[kQuad * i + lane], scales[lane]);
        }
      }
    }
  }
};

// One thread's quad of columns, in the rows that a heavy segment has in one chunk.
struct Part {
  const Sorted& sorted;
  Range whole, own;
  int64_t column;
  int count;

  template <class Reducer, class Scale>
  __device__ void reduce(const Reducer& reducer, Range range, const Scale (&scales)[kQuad],
                         typename Reducer::Total (&totals)[kQuad]) const {
    sorted.reduce<32 / sizeof(typename Reducer::Word)>(reducer, range, column, count, scales,
                                                       totals);
  }

  // All parts of a segment guess alike, from its first rows.
  template <class Real, class Word>
  __device__ void guess(const FloatSum<Real>& sum, Word (&guesses)[kQuad]) const {
    Total<Word, 1, false> seen[kQuad] = {};
    reduce(scale_of(sum), {whole.begin, whole.begin + 8}, guesses, seen);
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane)
      guesses[lane] = GuessedSum<Real>::guess(seen[lane].cells[0]);
  }

  template <class Total>
  __device__ void hand_over(Total* table, int lane, const Total& total) const {
    if (lane >= count) return;
    const int copy = Total::kAdds ? own.begin / kChunk % whole.copies() : 0;
    Total* target = table + sorted.heavy_place(whole, copy) + column + lane;
    bool changes = Total::kAdds;
#pragma unroll
    for (int i = 0; i < Total::kCells; ++i)
      changes = changes || __ldcg(target->cells + i) < total.cells[i];
    if (changes) combine_atomically(target, total);
  }
};

// A chunk meets at most two heavy segments: that of its first row, and that of its last.
template <class Visit>
__device__ void for_each_part(const Sorted& sorted, Visit visit) {
  if (sorted.team_index() * kChunk >= sorted.rows.count) return;
  const auto begin = static_cast<uint32_t>(sorted.team_index() * kChunk);
  const auto end = static_cast<uint32_t>(min(sorted.rows.count, int64_t{begin} + kChunk));
  const uint32_t last = sorted.ids[end - 1];
#pragma unroll 1
  for (uint32_t segment = sorted.ids[begin]; segment < sorted.rows.segments; segment = last) {
    const Range whole = sorted.range_of(segment);
    if (whole.is_heavy()) {
      sorted.for_each_quad([&](int64_t column, int count) {
        visit(Part{sorted, whole, {max(whole.begin, begin), min(whole.end, end)}, column, count});
      });
    }
    if (segment == last) break;
  }
}

// The heavy segments' totals, and for a sum of floats how its guesses have fared.
template <class Reducer>
struct Heavy {
  Reducer reducer;
  typename Reducer::Total* totals;
  Verdict<typename Reducer::Word>* verdicts;
};

template <class Reducer>
__global__ void __launch_bounds__(kThreads)
    reduce_heavy(const __grid_constant__ Sorted sorted,
                 const __grid_constant__ Heavy<Reducer> heavy) {
  for_each_part(sorted, [&](const Part& part) {
    typename Reducer::Word guesses[kQuad] = {};
    if constexpr (Reducer::kIsScaled) {
      using Guessed = GuessedSum<RealOf<typename Reducer::Word>>;
      typename Guessed::Total totals[kQuad] = {};
      part.guess(heavy.reducer, guesses);
      part.reduce(Guessed{{heavy.reducer.type}}, part.own, guesses, totals);
#pragma unroll
      for (int lane = 0; lane < kQuad; ++lane) {
        part.hand_over(heavy.totals, lane, totals[lane].sum);
        part.hand_over(heavy.verdicts, lane, totals[lane].verdict(guesses[lane]));
      }
    } else {
      typename Reducer::Total totals[kQuad] = {};
      part.reduce(heavy.reducer, part.own, guesses, totals);
#pragma unroll
      for (int lane = 0; lane < kQuad; ++lane) part.hand_over(heavy.totals, lane, totals[lane]);
    }
  });
}

template <class Real>
__global__ void __launch_bounds__(kThreads)
    correct_heavy(const __grid_constant__ Sorted sorted,
                  const __grid_constant__ Heavy<FloatSum<Real>> heavy) {
  for_each_part(sorted, [&](const Part& part) {
    const auto* verdicts = heavy.verdicts + sorted.heavy_place(part.whole) + part.column;
    typename Correction<Real>::Scales scales[kQuad];
    uint32_t failed = 0;
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane) {
      const auto [scale, guess] = verdicts[min(lane, part.count - 1)].cells;
      scales[lane].right = scale;
      failed |= uint32_t{guess == GuessedSum<Real>::kFailed} << lane;
    }
    if (failed == 0) return;
    typename FloatSum<Real>::Word guesses[kQuad] = {};
    part.guess(heavy.reducer, guesses);
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane) scales[lane].guessed = guesses[lane];
    typename FloatSum<Real>::Total totals[kQuad] = {};
    part.reduce(Correction<Real>{{heavy.reducer.type}}, part.own, scales, totals);
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane) {
      if (failed >> lane & 1) part.hand_over(heavy.totals, lane, totals[lane]);
    }
  });
}

template <class Reducer>
__global__ void __launch_bounds__(kThreads)
    write_segments(const __grid_constant__ Sorted sorted,
                   const __grid_constant__ Heavy<Reducer> heavy,
                   const __grid_constant__ Results results) {
  using Word = typename Reducer::Word;
  const int64_t segment = sorted.team_index();
  if (segment >= sorted.rows.segments) return;
  const Range range = sorted.range_of(static_cast<uint32_t>(segment));
  const auto store = [&](int64_t column, int count, const uint64_t (&bits)[kQuad]) {
    with_width(results.type, [&]<class Bits>(Bits) {
      const auto quad =
          Pack<Bits, kQuad>::from_lanes([&](int lane) { return static_cast<Bits>(bits[lane]); });
      quad.store(static_cast<Bits*>(results.data) + segment * sorted.rows.columns + column, count);
    });
  };
  if (range.begin == range.end) {
    const uint64_t bits = heavy.reducer.finish({}, 0, 1);
    return sorted.for_each_quad(
        [&](int64_t column, int count) { store(column, count, {bits, bits, bits, bits}); });
  }
  constexpr int kBatch = 16 / sizeof(Word);
  // A short segment would have too few loads in flight.
  for (uint32_t i = range.begin; i < range.end && range.end - range.begin <= 2 * kBatch; ++i) {
    const auto* row = static_cast<const std::byte*>(sorted.rows.data) +
                      sorted.order[i] * sorted.rows.columns * sorted.rows.type.bytes;
    sorted.for_each_quad(
        [&](int64_t column, int) { prefetch(row + column * sorted.rows.type.bytes); });
  }
  sorted.for_each_quad([&](int64_t column, int count) {
    Word scales[kQuad] = {};
    typename Reducer::Total totals[kQuad] = {};
    if (range.is_heavy()) {
#pragma unroll 4
      for (int copy = 0; copy < (Reducer::Total::kAdds ? range.copies() : 1); ++copy) {
#pragma unroll
        for (int lane = 0; lane < kQuad; ++lane) {
          const int64_t place = sorted.heavy_place(range, copy) + column + min(lane, count - 1);
          totals[lane].combine(heavy.totals[place]);
        }
      }
      if constexpr (Reducer::kIsScaled) {
#pragma unroll
        for (int lane = 0; lane < kQuad; ++lane) {
          const auto verdict =
              heavy.verdicts[sorted.heavy_place(range) + column + min(lane, count - 1)];
          totals[lane] = GuessedSum<RealOf<Word>>::rescaled(totals[lane], verdict);
          scales[lane] = verdict.cells[0];
        }
      }
    } else {
      if constexpr (Reducer::kIsScaled) {
        Total<Word, 1, false> greatest[kQuad] = {};
        sorted.reduce<kBatch>(scale_of(heavy.reducer), range, column, count, scales, greatest);
        memcpy(scales, greatest, sizeof(scales));
      }
      sorted.reduce<kBatch>(heavy.reducer, range, column, count, scales, totals);
    }
    uint64_t bits[kQuad];
#pragma unroll
    for (int lane = 0; lane < kQuad; ++lane) {
      const uint32_t divisor = results.divisor(segment, column + min(lane, count - 1));
      bits[lane] = heavy.reducer.finish(totals[lane], scales[lane], divisor);
    }
    store(column, count, bits);
  });
}

}  // namespace

void SortAndReduce::run(CudaStream stream) const {
  using namespace cuda;
  Workspace workspace(call);
  const Results results(call);
  Sorted sorted{sort_rows(rows, workspace, stream)};
  sorted.loads_quads = rows.columns % kQuad == 0 && is_aligned(rows.data, kPackBytes);
  const int64_t quads = ceil_div<int64_t>(rows.columns, kQuad);
  const int64_t chunks = ceil_div<int64_t>(rows.count, kChunk);
  // A thread takes several quads, as long as that leaves enough blocks.
  const auto teams = [&](int64_t count) {
    const int64_t each = batches_per_block(count * quads / kThreads, 8);
    sorted.team = Divisor(std::min(round_up<int64_t>(ceil_div(quads, each), kWarp), quads));
    return LaunchShape{ceil_div<int64_t>(count * sorted.team.value(), kThreads), kThreads};
  };
  with_reducer(call, rows.type, results.type, [&]<class Reducer>(const Reducer& reducer) {
    using Verdict = segment::Verdict<typename Reducer::Word>;
    const int64_t places = chunks * rows.columns;
    const Heavy<Reducer> heavy{reducer, workspace.take<typename Reducer::Total>(places),
                               workspace.take<Verdict>(Reducer::kIsScaled ? places : 0)};
    clear(heavy.totals, places * (sizeof(*heavy.totals) + Reducer::kIsScaled * sizeof(Verdict)),
          stream);
    const LaunchShape of_chunks = teams(chunks);
    launch(reduce_heavy<Reducer>, of_chunks, stream, sorted, heavy);
    if constexpr (Reducer::kIsScaled) {
      launch(correct_heavy<RealOf<typename Reducer::Word>>, of_chunks, stream, sorted, heavy);
    }
    const LaunchShape of_segments = teams(rows.segments);
    launch(write_segments<Reducer>, of_segments, stream, sorted, heavy, results);
  });
}

}  // namespace gpuops::segment
