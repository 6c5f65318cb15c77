// Each thread reduces some of the rows into a table of its own.
#include <algorithm>
#include <cstring>
#include <mutex>
#include <vector>

#include "ops/segment/cpu/block.h"
#include "ops/segment/segment.h"
#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops::segment {
namespace {

constexpr int64_t kElementsPerTask = int64_t{1} << 16;

// The place of each of a block's elements, or else the number of places.
void find_places(const Rows& rows, int64_t first, int64_t count, uint32_t (&places)[kBlock]) {
  const auto none = static_cast<uint32_t>(rows.places());
  if (rows.columns == 1) {
    load_block(rows.ids, rows.id_type, first, count, places);
    for (uint32_t& place : places) place = std::min(place, none);
    return;
  }
  int64_t row = first / rows.columns;
  for (int64_t i = 0, column = first % rows.columns; i < count; ++row, column = 0) {
    const uint32_t id = rows.id(row);
    for (; column < rows.columns && i < count; ++column, ++i) {
      places[i] = id < rows.segments ? static_cast<uint32_t>(id * rows.columns + column) : none;
    }
  }
}

template <class Reducer>
void accumulate(const Rows rows, const Reducer reducer, const typename Reducer::Word* scales,
                typename Reducer::Total* table, int64_t begin, int64_t end) {
  using Word = typename Reducer::Word;
  const auto last = static_cast<uint32_t>(rows.places() - 1);
  alignas(64) uint32_t places[kBlock] = {};
  for (int64_t first = begin; first < end; first += kBlock) {
    const int64_t count = std::min<int64_t>(kBlock, end - first);
    alignas(64) Word words[kBlock];
    alignas(64) Word own_scales[kBlock];
    alignas(64) typename Reducer::Total totals[kBlock];
    find_places(rows, first, count, places);
    load_block(rows.data, rows.type, first, count, words);
    reducer.decode(words);
    for (int i = 0; i < kBlock; ++i) {
      own_scales[i] = Reducer::kIsScaled ? scales[std::min(places[i], last)] : 0;
    }
    for (int i = 0; i < kBlock; ++i) {
      totals[i] = {};
      // A dropped element may be too large for that scale.
      reducer.fold(totals[i], places[i] <= last ? words[i] : 0, own_scales[i]);
    }
    for (int i = 0; i < count; ++i) {
      if (places[i] > last) continue;
      // A maximum seldom changes, and a store would hold up the next element of its place.
      auto& total = table[places[i]];
      if (total.kAdds || total.cells[0] < totals[i].cells[0]) total.combine(totals[i]);
    }
  }
}

}  // namespace

void Accumulate::run(const ThreadPool& pool) const {
  const int64_t places = rows.places(), size = rows.count * rows.columns;
  if (places == 0) return;
  with_tables([&]<class Total>(const auto& reducer, const auto* scales, Total* totals) {
    std::memset(totals, 0, places * sizeof(Total));
    const auto into = [&](Total* table, int64_t begin, int64_t end) {
      cpu::vectorized([&] { accumulate(rows, reducer, scales, table, begin, end); });
    };
    // A task has enough elements to repay its table.
    const int64_t tasks =
        std::min(size / std::max(8 * places, kElementsPerTask), pool.thread_count);
    if (tasks <= 1) return into(totals, 0, size);
    std::mutex mutex;
    cpu::parallel_for(pool, size, ceil_div(size, tasks), [&](int64_t begin, int64_t end) {
      std::vector<Total> own(places);
      into(own.data(), begin, end);
      const std::scoped_lock lock(mutex);
      for (int64_t place = 0; place < places; ++place) totals[place].combine(own[place]);
    });
  });
}

void Finish::run(const ThreadPool& pool) const {
  with_finisher([&](const auto& finisher) {
    cpu::parallel_for(pool, places, kElementsPerTask, [&](int64_t begin, int64_t end) {
      for (int64_t place = begin; place < end; ++place) finisher.answer(place);
    });
  });
}

}  // namespace gpuops::segment
