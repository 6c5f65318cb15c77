#include "ops/outliers/tree_count.h"

#include <cstring>

#include "runtime/cpu/parallel.h"
#include "runtime/cpu/vectorize.h"

namespace gpuops {
namespace {

template <class Bits>
uint32_t count_chunk(const TreeQuery& query, int index, int64_t batch_index, int64_t chunk) {
  const Row row = query.chunk(query.leaves.table[index], index, batch_index, chunk);
  const Bits* elements = row.elements<Bits>();
  const Interval<Bits> inside = query.interval<Bits>(row.type, index, batch_index);
  const OutsideTest<Bits> test(row.type, query.flag_nan);
  const auto outside = [&](int64_t i) { return test(elements[i], inside.low, inside.high); };
  uint32_t count = 0;
  cpu::vectorized([&] {
    uint32_t sum = 0;
    if (row.where == nullptr) {
      for (int64_t i = 0; i < row.length; ++i) sum += outside(i);
    } else {
      for (int64_t i = 0; i < row.length; ++i) sum += outside(i) & row.where[i];
    }
    count = sum;
  });
  return count;
}

}  // namespace

void TreeCount::run(const ThreadPool& pool) const {
  if (batch_size == 0) return;
  const Leaves& leaves = query.leaves;
  std::memset(query.counts.data, 0, query.counts.bytes(batch_size * leaves.count));
  const auto count_chunks = [&](int64_t first, int64_t last) {
    for (int64_t task = first; task < last; ++task) {
      const int64_t batch_index = task / leaves.chunks;
      const int64_t chunk = task % leaves.chunks;
      const int index = leaf_of_chunk(leaves.table, leaves.count, chunk);
      with_width(leaves.table[index].type, [&]<class Bits>(Bits) {
        query.counts.add(batch_index * leaves.count + index,
                         count_chunk<Bits>(query, index, batch_index, chunk));
      });
    }
  };
  cpu::parallel_for(pool, batch_size * leaves.chunks, cpu::kTaskBytes / kChunkBytes, count_chunks);
}

}  // namespace gpuops
