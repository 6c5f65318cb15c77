// Lists each segment's rows, and then reduces them a block of columns at a time.
#include <algorithm>
#include <numeric>

#include "ops/segment/cpu/block.h"
#include "ops/segment/segment.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::segment {
namespace {

// Some columns of one segment.
struct Strip {
  const Rows& rows;
  std::span<const uint32_t> members;
  int64_t first_column;
  int64_t columns;

  template <class Reducer, class Word>
  void reduce(const Reducer reducer, const Word (&scales)[kBlock],
              typename Reducer::Total (&totals)[kBlock]) const {
    for (const uint32_t row : members) {
      alignas(64) Word words[kBlock];
      load_block(rows.data, rows.type, row * rows.columns + first_column, columns, words);
      reducer.decode(words);
      for (int i = 0; i < kBlock; ++i) reducer.fold(totals[i], words[i], scales[i]);
    }
  }

  template <class Reducer>
  void answer(const Reducer& reducer, const Results& results, int64_t segment) const {
    using Word = typename Reducer::Word;
    const int64_t first = segment * rows.columns + first_column;
    if (members.empty()) {
      const uint64_t bits = reducer.finish({}, 0, 1);
      for (int64_t i = 0; i < columns; ++i) results.store_bits(first + i, bits);
      return;
    }
    alignas(64) Word scales[kBlock] = {};
    if constexpr (Reducer::kIsScaled) {
      alignas(64) Total<Word, 1, false> greatest[kBlock] = {};
      reduce(scale_of(reducer), scales, greatest);
      for (int i = 0; i < kBlock; ++i) scales[i] = greatest[i].cells[0];
    }
    alignas(64) typename Reducer::Total totals[kBlock] = {};
    reduce(reducer, scales, totals);
    for (int64_t i = 0; i < columns; ++i) {
      const uint32_t divisor = results.divisor(segment, first_column + i);
      results.store_bits(first + i, reducer.finish(totals[i], scales[i], divisor));
    }
  }
};

}  // namespace

void SortAndReduce::run(const ThreadPool& pool) const {
  // A counting sort. Filling each segment from its end leaves its start behind.
  Workspace workspace(call);
  auto* starts = workspace.take<uint32_t>(rows.segments + int64_t{1});
  auto* order = workspace.take<uint32_t>(rows.count);
  std::fill_n(starts, rows.segments + 1, 0);
  for (int64_t row = 0; row < rows.count; ++row) {
    if (rows.id(row) < rows.segments) ++starts[rows.id(row)];
  }
  std::inclusive_scan(starts, starts + rows.segments + 1, starts);
  for (int64_t row = rows.count; row-- > 0;) {
    if (rows.id(row) < rows.segments) order[--starts[rows.id(row)]] = static_cast<uint32_t>(row);
  }

  const Results results(call);
  const int64_t strips = ceil_div<int64_t>(rows.columns, kBlock);
  const int64_t strip_bytes = (rows.count / rows.segments + 1) * kBlock * rows.type.bytes;
  const int64_t grain = ceil_div(cpu::kTaskBytes, strip_bytes);
  with_reducer(call, rows.type, results.type, [&](const auto& reducer) {
    cpu::parallel_for(pool, rows.segments * strips, grain, [&](int64_t begin, int64_t end) {
      cpu::vectorized([&] {
        for (int64_t index = begin; index < end; ++index) {
          const int64_t segment = index / strips, column = index % strips * kBlock;
          const Strip strip{rows,
                            {order + starts[segment], order + starts[segment + 1]},
                            column,
                            std::min<int64_t>(kBlock, rows.columns - column)};
          strip.answer(reducer, results, segment);
        }
      });
    });
  });
}

}  // namespace gpuops::segment
