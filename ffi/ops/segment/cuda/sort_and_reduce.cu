// Sorts the rows' numbers by id. A thread then reduces a quad of columns in registers: over a whole
// segment, or if that is heavy, over its rows in one chunk. Heavy segments have a table.
#include <algorithm>
#include <bit>
#include <cub/device/device_radix_sort.cuh>

#include "numeric/divisor.h"
#include "ops/segment/cuda/atomics.cuh"
#include "ops/segment/segment.h"
#include "runtime/cuda/answer_each.cuh"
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

struct Sorted {
  Rows rows;
  uint32_t* ids;
  uint32_t* order;
  uint32_t* starts;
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
  template <int kBatch, class Reducer, class Word>
  __device__ void reduce(const Reducer& reducer, Range range, int64_t column, int count,
                         const Word (&scales)[kQuad],
                         typename Reducer::Total (&totals)[kQuad]) const {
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

struct ListRows {
  Sorted sorted;

  __device__ void answer(int64_t row) const {
    sorted.ids[row] = min(sorted.rows.id(row), sorted.rows.segments);
    sorted.order[row] = static_cast<uint32_t>(row);
  }
};

struct FindStarts {
  Sorted sorted;

  __device__ void answer(int64_t segment) const {
    const auto is_before = [&](uint32_t position) { return sorted.ids[position] < segment; };
    sorted.starts[segment] = partition_point(static_cast<uint32_t>(sorted.rows.count), is_before);
  }
};

// A chunk meets at most two heavy segments: that of its first row, and that of its last.
template <class Reducer>
__global__ void __launch_bounds__(kThreads)
    reduce_heavy(const __grid_constant__ Sorted sorted, const __grid_constant__ Reducer reducer,
                 const typename Reducer::Word* scales, typename Reducer::Total* table) {
  using Word = typename Reducer::Word;
  const int64_t chunks = ceil_div<int64_t>(sorted.rows.count, kChunk);
  if (sorted.team_index() >= chunks) return;
  // The second pass starts with what the first has left in the cache.
  const int64_t chunk = Reducer::kIsScaled ? chunks - 1 - sorted.team_index() : sorted.team_index();
  const auto begin = static_cast<uint32_t>(chunk * kChunk);
  const auto end = static_cast<uint32_t>(min(sorted.rows.count, int64_t{begin} + kChunk));
  const uint32_t last = sorted.ids[end - 1];
#pragma unroll 1
  for (uint32_t segment = sorted.ids[begin]; segment < sorted.rows.segments; segment = last) {
    const Range whole = sorted.range_of(segment);
    if (whole.is_heavy()) {
      sorted.for_each_quad([&](int64_t column, int count) {
        const int64_t first = sorted.heavy_place(whole) + column;
        Word own_scales[kQuad] = {};
        typename Reducer::Total totals[kQuad] = {};
#pragma unroll
        for (int lane = 0; lane < kQuad && Reducer::kIsScaled; ++lane) {
          own_scales[lane] = scales[first + min(lane, count - 1)];
        }
        const Range own{max(whole.begin, begin), min(whole.end, end)};
        sorted.reduce<32 / sizeof(Word)>(reducer, own, column, count, own_scales, totals);
        const int copy = Reducer::Total::kAdds ? static_cast<uint32_t>(chunk) % whole.copies() : 0;
        auto* targets = table + sorted.heavy_place(whole, copy) + column;
#pragma unroll
        for (int lane = 0; lane < kQuad; ++lane) {
          if (lane >= count) break;
          if (Reducer::Total::kAdds || __ldcg(targets[lane].cells) < totals[lane].cells[0]) {
            combine_atomically(targets + lane, totals[lane]);
          }
        }
      });
    }
    if (segment == last) break;
  }
}

template <class Reducer>
__global__ void __launch_bounds__(kThreads)
    write_segments(const __grid_constant__ Sorted sorted,
                   const __grid_constant__ Finisher<Reducer> heavy) {
  using Word = typename Reducer::Word;
  const int64_t segment = sorted.team_index();
  if (segment >= sorted.rows.segments) return;
  const Range range = sorted.range_of(static_cast<uint32_t>(segment));
  const auto store = [&](int64_t column, int count, const uint64_t (&bits)[kQuad]) {
    with_width(heavy.results.type, [&]<class Bits>(Bits) {
      const auto quad =
          Pack<Bits, kQuad>::from_lanes([&](int lane) { return static_cast<Bits>(bits[lane]); });
      quad.store(static_cast<Bits*>(heavy.results.data) + segment * sorted.rows.columns + column,
                 count);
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
          if (Reducer::kIsScaled && copy == 0) scales[lane] = heavy.scales[place];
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
      const uint32_t divisor = heavy.results.divisor(segment, column + min(lane, count - 1));
      bits[lane] = heavy.reducer.finish(totals[lane], scales[lane], divisor);
    }
    store(column, count, bits);
  });
}

Sorted sort(const Rows& rows, Workspace& workspace, CudaStream stream) {
  const auto list = [&] { return workspace.take<uint32_t>(rows.count); };
  cub::DoubleBuffer<uint32_t> ids{list(), list()}, order{list(), list()};
  Sorted sorted{rows, ids.Current(), order.Current(),
                workspace.take<uint32_t>(rows.segments + int64_t{1})};
  answer_each(ListRows{sorted}, rows.count, stream);
  size_t bytes = 0;
  const auto sort_in = [&](void* scratch) {
    check(cub::DeviceRadixSort::SortPairs(scratch, bytes, ids, order, static_cast<int>(rows.count),
                                          0, std::bit_width(rows.segments), stream));
  };
  sort_in(nullptr);
  sort_in(workspace.take<std::byte>(static_cast<int64_t>(bytes)));
  sorted.ids = ids.Current(), sorted.order = order.Current();
  answer_each(FindStarts{sorted}, rows.segments + int64_t{1}, stream);
  return sorted;
}

}  // namespace

void SortAndReduce::run(CudaStream stream) const {
  using namespace cuda;
  Workspace workspace(call);
  const Results results(call);
  Sorted sorted = sort(rows, workspace, stream);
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
    using Word = typename Reducer::Word;
    const int64_t places = chunks * rows.columns;
    auto* totals = workspace.take<typename Reducer::Total>(places);
    auto* scales = workspace.take<Total<Word, 1, false>>(Reducer::kIsScaled ? places : 0);
    clear(totals, places * (sizeof(*totals) + Reducer::kIsScaled * sizeof(Word)), stream);
    const LaunchShape of_chunks = teams(chunks);
    if constexpr (Reducer::kIsScaled) {
      launch(reduce_heavy<decltype(scale_of(reducer))>, of_chunks, stream, sorted,
             scale_of(reducer), nullptr, scales);
    }
    const auto* words = reinterpret_cast<const Word*>(scales);
    launch(reduce_heavy<Reducer>, of_chunks, stream, sorted, reducer, words, totals);
    const LaunchShape of_segments = teams(rows.segments);
    launch(write_segments<Reducer>, of_segments, stream, sorted,
           Finisher<Reducer>{reducer, results, totals, words});
  });
}

}  // namespace gpuops::segment
